import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.ZooDefs;

/** Creates /writes/0, /writes/1 and so on until a line arrives on its input, and reports how it went. */
public final class SteadyWriter {
    public static void main(String[] arguments) {
        Check.scenario(() -> {
            Session session = new Session(arguments[0]);
            session.zk.create("/writer", null, ZooDefs.Ids.OPEN_ACL_UNSAFE, CreateMode.EPHEMERAL);
            session.create("/writes", "");
            System.out.println("writing");

            long deadline = System.currentTimeMillis() + 120_000;
            int acknowledged = 0;
            int connectionLosses = 0;
            boolean inDoubt = false;
            while (System.in.available() == 0 || inDoubt) {
                Check.equal(true, System.currentTimeMillis() < deadline);
                try {
                    session.create("/writes/" + acknowledged, "");
                } catch (KeeperException.ConnectionLossException loss) {
                    connectionLosses++;
                    inDoubt = true;
                    continue;
                } catch (KeeperException.NodeExistsException alreadyDone) {
                    Check.equal(true, inDoubt);
                }
                inDoubt = false;
                acknowledged++;
            }

            Check.equal(session.zk.getSessionId(), session.zk.exists("/writer", false).getEphemeralOwner());
            System.out.println("acknowledged=" + acknowledged);
            System.out.println("connectionLosses=" + connectionLosses);
        });
    }
}
