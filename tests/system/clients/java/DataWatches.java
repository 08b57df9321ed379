/** What a getData watch does and does not report. The watcher and the writer use different members. */
public final class DataWatches {
    public static void main(String[] arguments) {
        Check.scenario(() -> {
            String[] members = arguments[0].split(",");
            Session watcher = new Session(members[0]);
            Session writer = new Session(members[1]);
            watcher.create("/r", "");
            watcher.create("/r/a", "a");
            watcher.create("/r/b", "b");

            // It is about one znode, and fires once.
            Check.equal("b", Check.text(watcher.zk.getData("/r/b", true, null)));
            writer.set("/r/a", "a1");
            watcher.expectEvents();
            writer.set("/r/b", "b1");
            watcher.expectEvents("NodeDataChanged /r/b");
            writer.set("/r/b", "b2");
            writer.zk.delete("/r/b", -1);
            watcher.expectEvents();

            // With no set before it, the delete is what it reports.
            watcher.create("/r/b", "b");
            watcher.zk.getData("/r/b", true, null);
            writer.zk.delete("/r/b", -1);
            watcher.expectEvents("NodeDeleted /r/b");

            // Reading again re-arms it.
            watcher.create("/r/b", "0");
            for (int round = 0; round < 3; round++) {
                Check.equal(String.valueOf(round), Check.text(watcher.zk.getData("/r/b", true, null)));
                writer.set("/r/b", String.valueOf(round + 1));
                watcher.expectEvents("NodeDataChanged /r/b");
            }

            // On a parent it ignores the children, and stays armed.
            watcher.zk.getData("/r", true, null);
            writer.set("/r/a", "a2");
            writer.create("/r/c", "");
            writer.zk.delete("/r/b", -1);
            watcher.expectEvents();
            writer.set("/r", "r1");
            watcher.expectEvents("NodeDataChanged /r");
        });
    }
}
