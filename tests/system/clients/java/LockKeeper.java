import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.retry.RetryForever;

/** Holds /lock, with a rival waiting for it, until a line of input says that the servers have been swapped. */
public final class LockKeeper {
    private static final AtomicBoolean lost = new AtomicBoolean();

    public static void main(String[] arguments) {
        Check.scenario(() -> {
            CuratorFramework holder = connect(arguments[0]);
            CuratorFramework rival = connect(arguments[0]);
            InterProcessMutex mutex = new InterProcessMutex(holder, "/lock");
            mutex.acquire();
            FutureTask<Boolean> rivalry =
                    new FutureTask<>(() -> new InterProcessMutex(rival, "/lock").acquire(1, TimeUnit.HOURS));
            new Thread(rivalry).start();
            Check.eventually("the rival to queue", () -> mutex.getParticipantNodes().size() == 2);
            long holderSession = sessionOf(holder);
            long rivalSession = sessionOf(rival);
            System.out.println("holding");

            new BufferedReader(new InputStreamReader(System.in)).readLine();
            holder.create().forPath("/from-holder");
            rival.create().forPath("/from-rival");
            String first = mutex.getParticipantNodes().iterator().next();
            Check.equal(holderSession, holder.checkExists().forPath(first).getEphemeralOwner());
            Check.equal(false, rivalry.isDone());

            mutex.release();
            Check.equal(true, rivalry.get(Check.PATIENCE_SECONDS, TimeUnit.SECONDS));
            Check.equal(holderSession, sessionOf(holder));
            Check.equal(rivalSession, sessionOf(rival));
            Check.equal(false, lost.get());
        });
    }

    private static CuratorFramework connect(String connectString) {
        CuratorFramework client =
                CuratorFrameworkFactory.newClient(connectString, 120_000, 60_000, new RetryForever(100));
        client.getConnectionStateListenable()
                .addListener((source, state) -> lost.compareAndSet(false, state == ConnectionState.LOST));
        client.start();
        return client;
    }

    private static long sessionOf(CuratorFramework client) throws Exception {
        return client.getZookeeperClient().getZooKeeper().getSessionId();
    }
}
