import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.WatchedEvent;
import org.apache.zookeeper.Watcher;
import org.apache.zookeeper.ZooDefs;
import org.apache.zookeeper.ZooKeeper;

/** A connected client that records every event its default watcher is given. */
final class Session implements Watcher {
    final BlockingQueue<String> events = new LinkedBlockingQueue<>();
    final ZooKeeper zk;

    Session(String connectString) throws Exception {
        this(connectString, 30_000);
    }

    Session(String connectString, int timeoutMillis) throws Exception {
        zk = new ZooKeeper(connectString, timeoutMillis, this);
        Check.next(events, "None SyncConnected");
    }

    @Override
    public void process(WatchedEvent event) {
        events.add(event.getType() + " " + (event.getPath() == null ? event.getState() : event.getPath()));
    }

    void create(String path, String data) throws Exception {
        zk.create(path, Check.bytes(data), ZooDefs.Ids.OPEN_ACL_UNSAFE, CreateMode.PERSISTENT);
    }

    void set(String path, String data) throws Exception {
        zk.setData(path, Check.bytes(data), -1);
    }

    List<String> children(String path) throws Exception {
        return zk.getChildren(path, false).stream().sorted().toList();
    }

    /** Callbacks and events share one thread, so on return every earlier write's events have been handled. */
    void sync() throws Exception {
        CompletableFuture<Integer> code = new CompletableFuture<>();
        zk.sync("/", (result, path, context) -> code.complete(result), null);
        Check.equal(0, code.get(Check.PATIENCE_SECONDS, TimeUnit.SECONDS));
    }

    /** The writes so far fired exactly these events since the last call. */
    void expectEvents(String... expected) throws Exception {
        sync();
        List<String> actual = new ArrayList<>();
        events.drainTo(actual);
        Check.equal(List.of(expected), actual);
    }
}
