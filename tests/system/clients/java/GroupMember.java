import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.ZooDefs;

/** Holds an ephemeral znode until it is killed, or until the process that started it ends. */
public final class GroupMember {
    static final int TIMEOUT_MILLIS = 6_000;

    public static void main(String[] arguments) {
        Check.scenario(() -> {
            Session session = new Session(arguments[0], TIMEOUT_MILLIS);
            session.zk.create(arguments[1], null, ZooDefs.Ids.OPEN_ACL_UNSAFE, CreateMode.EPHEMERAL);
            System.in.read();
        });
    }
}
