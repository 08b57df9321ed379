import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryNTimes;

/** Contends for /lock and /boss as it is told on its input, and prints a numbered answer to each line. */
public final class CuratorContender {
    public static void main(String[] arguments) {
        Check.scenario(() -> {
            CuratorFramework client = CuratorFrameworkFactory.newClient(arguments[0], new RetryNTimes(0, 0));
            client.start();
            Check.equal(true, client.blockUntilConnected(Check.PATIENCE_SECONDS, TimeUnit.SECONDS));
            InterProcessMutex mutex = new InterProcessMutex(client, "/lock");
            LeaderLatch latch = new LeaderLatch(client, "/boss", "java");
            BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
            String command;
            for (int number = 0; (command = input.readLine()) != null; number++) {
                // One write, so that the reader never sees half a line.
                System.out.print("answer " + number + ": " + carryOut(command, mutex, latch) + "\n");
            }
        });
    }

    private static Object carryOut(String command, InterProcessMutex mutex, LeaderLatch latch) throws Exception {
        switch (command) {
            case "try-lock":
                return mutex.acquire(0, TimeUnit.SECONDS);
            case "lock":
                return mutex.acquire(Check.PATIENCE_SECONDS, TimeUnit.SECONDS);
            case "unlock":
                mutex.release();
                return "done";
            case "stand":
                latch.start();
                return "done";
            case "await-leadership":
                return latch.await(Check.PATIENCE_SECONDS, TimeUnit.SECONDS);
            case "leader":
                return latch.getLeader().getId() + ", leading=" + latch.hasLeadership();
            case "resign":
                latch.close();
                return "done";
            default:
                throw new IllegalArgumentException(command);
        }
    }
}
