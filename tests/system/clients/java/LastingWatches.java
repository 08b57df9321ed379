import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.zookeeper.AddWatchMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.WatchedEvent;
import org.apache.zookeeper.Watcher;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.data.Stat;

/** Three ways to follow a znode through its whole life. */
public final class LastingWatches {
    public static void main(String[] arguments) {
        Check.scenario(() -> {
            String[] members = arguments[0].split(",");
            Session watcher = new Session(members[0]);
            Session writer = new Session(members[1]);
            existsWithStat(watcher, writer);
            persistentWatch(watcher, writer);
            rearming(watcher, writer);
        });
    }

    private static void existsWithStat(Session watcher, Session writer) throws Exception {
        Check.equal(null, watcher.zk.exists("/e", true));
        long before = System.currentTimeMillis();
        writer.create("/e", "abc");
        watcher.expectEvents("NodeCreated /e");
        Stat born = watcher.zk.exists("/e", true);
        long zxid = born.getCzxid();
        long time = born.getCtime();
        Check.equal(new Stat(zxid, zxid, time, time, 0, 0, 0, 0, 3, 0, zxid), born);
        Check.equal(true, before <= time && time <= System.currentTimeMillis());

        Stat changed = writer.zk.setData("/e", Check.bytes("abcde"), 0);
        watcher.expectEvents("NodeDataChanged /e");
        Check.equal(new Stat(zxid, changed.getMzxid(), time, changed.getMtime(), 1, 0, 0, 0, 5, 0, zxid), changed);
        Check.equal(true, changed.getMzxid() > zxid && changed.getMtime() >= time);
        Check.equal(changed, watcher.zk.exists("/e", false));
    }

    private static void persistentWatch(Session watcher, Session writer) throws Exception {
        watcher.zk.addWatch("/p", AddWatchMode.PERSISTENT);
        writer.create("/p", "");
        writer.set("/p", "1");
        writer.set("/p", "2");
        writer.create("/p/child", "");
        writer.set("/p/child", "unseen");
        writer.zk.delete("/p/child", -1);
        writer.zk.delete("/p", -1);
        writer.create("/p", "");
        watcher.expectEvents(
                "NodeCreated /p",
                "NodeDataChanged /p",
                "NodeDataChanged /p",
                "NodeChildrenChanged /p",
                "NodeChildrenChanged /p",
                "NodeDeleted /p",
                "NodeCreated /p");
    }

    private static void rearming(Session watcher, Session writer) throws Exception {
        ChildListener listener = new ChildListener(watcher.zk, "/z");
        Check.equal("absent", listener.arm());
        writer.create("/z", "");
        Check.next(listener.reports, "NodeCreated []");
        writer.create("/z/one", "");
        Check.next(listener.reports, "NodeChildrenChanged [one]");
        writer.zk.delete("/z/one", -1);
        Check.next(listener.reports, "NodeChildrenChanged []");
        writer.zk.delete("/z", -1);
        Check.next(listener.reports, "NodeDeleted absent");
        watcher.expectEvents();
        Check.equal(List.of(), List.copyOf(listener.reports));
    }

    /** After every event it sets both an exists watch and a child watch again, as zkClient does. */
    private static final class ChildListener implements Watcher {
        final BlockingQueue<String> reports = new LinkedBlockingQueue<>();
        private final ZooKeeper zk;
        private final String path;

        ChildListener(ZooKeeper zk, String path) {
            this.zk = zk;
            this.path = path;
        }

        String arm() {
            try {
                zk.exists(path, this);
                return zk.getChildren(path, this).toString();
            } catch (KeeperException.NoNodeException absent) {
                return "absent";
            } catch (KeeperException | InterruptedException failure) {
                return failure.toString();
            }
        }

        @Override
        public void process(WatchedEvent event) {
            reports.add(event.getType() + " " + arm());
        }
    }
}
