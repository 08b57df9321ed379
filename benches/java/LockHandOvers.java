import java.util.concurrent.atomic.AtomicLong;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryOneTime;

/** Contenders, spread over the members, take one lock in turn. Prints the hand-overs a second. */
public class LockHandOvers {
    private static final long WARM_UP_MS = 25_000;
    private static final long MEASURED_MS = 5_000;

    public static void main(String[] arguments) throws Exception {
        String[] hosts = arguments[0].split(",");
        AtomicLong turns = new AtomicLong();
        for (int contender = 0; contender < Integer.parseInt(arguments[1]); contender++) {
            CuratorFramework client = CuratorFrameworkFactory.newClient(hosts[contender % hosts.length], new RetryOneTime(100));
            client.start();
            new Thread(() -> contend(new InterProcessMutex(client, "/lock"), turns)).start();
        }
        Thread.sleep(WARM_UP_MS);
        long before = turns.get();
        Thread.sleep(MEASURED_MS);
        System.out.println((turns.get() - before) * 1000 / MEASURED_MS);
        Runtime.getRuntime().halt(0);
    }

    private static void contend(InterProcessMutex lock, AtomicLong turns) {
        try {
            while (true) {
                lock.acquire();
                turns.incrementAndGet();
                lock.release();
            }
        } catch (Exception failure) {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }
}
