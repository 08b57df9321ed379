import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Set;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.retry.RetryForever;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.admin.ZooKeeperAdmin;
import org.apache.zookeeper.data.Stat;

/**
 * Shrinks three members to two with Curator following, and then reads from the first while the second is down.
 * Arguments: the three client addresses, and the third member's line as an observer.
 */
public final class Reconfiguration {
    public static void main(String[] arguments) {
        Check.scenario(() -> {
            reconfigure(arguments[0], arguments[1], arguments[2], arguments[3]);
            readWithoutQuorum(arguments[0]);
        });
    }

    private static void reconfigure(String first, String second, String third, String observer) throws Exception {
        CuratorFramework curator = CuratorFrameworkFactory.newClient(first, new RetryForever(100));
        curator.start();
        curator.create().forPath("/kept", Check.bytes("value"));
        Check.eventually("Curator to learn of all members", () -> hostsOf(curator).equals(Set.of(first, second, third)));

        ZooKeeperAdmin admin = new ZooKeeperAdmin(first, 60_000, event -> {});
        Check.fails(KeeperException.NoAuthException.class, () -> admin.reconfigure(null, "3", null, -1, null));
        admin.addAuthInfo("digest", Check.bytes("u:p"));
        Check.fails(KeeperException.BadArgumentsException.class, () -> admin.reconfigure("server.4=x", null, null, -1, null));
        Check.fails(KeeperException.BadArgumentsException.class, () -> admin.reconfigure(null, "1,2,3", null, -1, null));

        Stat before = new Stat();
        Stat after = new Stat();
        admin.getConfig(false, before);
        String config = Check.text(admin.reconfigure(observer, null, null, before.getMzxid(), after));
        Check.equal(true, config.endsWith(observer + "\nversion=" + Long.toHexString(after.getMzxid())));
        Check.fails(KeeperException.BadVersionException.class, () -> admin.reconfigure(null, "3", null, before.getMzxid(), null));
        Check.equal(false, Check.text(admin.reconfigure(null, "3", null, after.getMzxid(), null)).contains("server.3"));
        Check.eventually("Curator to forget the third", () -> hostsOf(curator).equals(Set.of(first, second)));
        Check.equal("value", Check.text(curator.getData().forPath("/kept")));
        curator.close();
        admin.close();
    }

    private static Set<String> hostsOf(CuratorFramework curator) {
        return Set.of(curator.getZookeeperClient().getCurrentConnectionString().split(","));
    }

    private static void readWithoutQuorum(String address) throws Exception {
        System.out.println("reconfigured");
        new BufferedReader(new InputStreamReader(System.in)).readLine();
        try (ZooKeeper writer = new ZooKeeper(address, 60_000, event -> {})) {
            Check.fails(KeeperException.ConnectionLossException.class, () -> writer.exists("/kept", false));
        }
        ZooKeeper reader = new ZooKeeper(address, 60_000, event -> {}, true);
        Check.equal("value", Check.text(reader.getData("/kept", false, null)));
        Check.equal(ZooKeeper.States.CONNECTEDREADONLY, reader.getState());
        Check.fails(KeeperException.NotReadOnlyException.class, () -> reader.setData("/kept", null, -1));

        System.out.println("read without a quorum");
        Check.eventually("a session that can write", () -> reader.getState() == ZooKeeper.States.CONNECTED);
        Check.equal(1, reader.setData("/kept", null, -1).getVersion());
    }
}
