import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException.NoAuthException;
import org.apache.zookeeper.KeeperException.SessionClosedRequireAuthException;
import org.apache.zookeeper.Watcher;
import org.apache.zookeeper.Watcher.Event.KeeperState;
import org.apache.zookeeper.ZooDefs;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.client.ZKClientConfig;
import org.apache.zookeeper.data.ACL;
import org.apache.zookeeper.data.Id;

/** Arguments: a JAAS file, a server that offers SASL, and one that requires it. */
public final class SaslClients {
    public static void main(String[] arguments) {
        Check.scenario(() -> {
            System.setProperty("java.security.auth.login.config", arguments[0]);
            String offering = arguments[1];
            String requiring = arguments[2];

            ZooKeeper ann = reach(KeeperState.SaslAuthenticated, offering, "Ann");
            ann.create("/anns", Check.bytes("mine"), ZooDefs.Ids.CREATOR_ALL_ACL, CreateMode.PERSISTENT);
            Check.equal(List.of(new ACL(ZooDefs.Perms.ALL, new Id("sasl", "ann"))), ann.getACL("/anns", null));
            ZooKeeper bob = reach(KeeperState.SaslAuthenticated, offering, "Bob");
            Check.fails(NoAuthException.class, () -> bob.getData("/anns", false, null));
            ZooKeeper stranger = reach(KeeperState.SyncConnected, offering, null);
            Check.fails(NoAuthException.class, () -> stranger.getData("/anns", false, null));

            ZooKeeper root = reach(KeeperState.SaslAuthenticated, offering, "Root");
            root.setACL("/anns", Arrays.asList(new ACL(ZooDefs.Perms.READ, new Id("sasl", "bob"))), -1);
            Check.equal("mine", Check.text(bob.getData("/anns", false, null)));
            reach(KeeperState.AuthFailed, offering, "Wrong");

            Check.equal(List.of("zookeeper"), reach(KeeperState.SaslAuthenticated, requiring, "Ann").getChildren("/", false));
            reach(KeeperState.AuthFailed, requiring, "Wrong");
            ZooKeeper unwelcome = reach(KeeperState.SyncConnected, requiring, null);
            Check.fails(SessionClosedRequireAuthException.class, () -> unwelcome.getChildren("/", false));
        });
    }

    /** Logs in with a section of the JAAS file, or not at all, and waits for a state. */
    private static ZooKeeper reach(KeeperState state, String address, String section) throws Exception {
        ZKClientConfig config = new ZKClientConfig();
        config.setProperty("zookeeper.sasl.client", String.valueOf(section != null));
        config.setProperty("zookeeper.sasl.clientconfig", String.valueOf(section));
        CountDownLatch reached = new CountDownLatch(1);
        Watcher watcher = event -> {
            if (event.getState() == state) {
                reached.countDown();
            }
        };
        ZooKeeper zk = new ZooKeeper(address, 60_000, watcher, config);
        Check.equal(true, reached.await(Check.PATIENCE_SECONDS, TimeUnit.SECONDS));
        return zk;
    }
}
