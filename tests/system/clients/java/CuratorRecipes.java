import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.cache.ChildData;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.framework.recipes.cache.CuratorCacheListener;
import org.apache.curator.framework.recipes.cache.NodeCache;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryNTimes;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;

/** Curator's everyday operations and best-known recipes, with one client on each member. */
public final class CuratorRecipes {
    public static void main(String[] arguments) {
        Check.scenario(() -> {
            List<CuratorFramework> clients = new ArrayList<>();
            for (String member : arguments[0].split(",")) {
                // No retries, which would hide a dropped connection.
                CuratorFramework client = CuratorFrameworkFactory.newClient(member, new RetryNTimes(0, 0));
                client.start();
                Check.equal(true, client.blockUntilConnected(Check.PATIENCE_SECONDS, TimeUnit.SECONDS));
                clients.add(client);
            }
            basicOperations(clients.get(0));
            nodeCache(clients.get(0), clients.get(1));
            curatorCache(clients.get(1), clients.get(2));
            mutex(clients);
            leaderLatch(clients);
        });
    }

    private static void basicOperations(CuratorFramework client) throws Exception {
        client.create().creatingParentsIfNeeded().forPath("/basic/a/b", Check.bytes("one"));
        Check.equal("one", Check.text(client.getData().forPath("/basic/a/b")));
        Check.equal(1, client.setData().withVersion(0).forPath("/basic/a/b", Check.bytes("two")).getVersion());
        Check.fails(KeeperException.BadVersionException.class, () -> client.delete().withVersion(0).forPath("/basic/a/b"));
        client.create().orSetData().forPath("/basic/a/b", Check.bytes("three"));
        String guarded = client.create().withProtection().withMode(CreateMode.EPHEMERAL_SEQUENTIAL).forPath("/basic/n-");
        Check.equal(true, guarded.endsWith("n-0000000001"));
        client.transaction().forOperations(
                client.transactionOp().check().withVersion(2).forPath("/basic/a/b"),
                client.transactionOp().delete().forPath("/basic/a/b"),
                client.transactionOp().create().forPath("/basic/a/c"));
        Check.equal(List.of("c"), client.getChildren().forPath("/basic/a"));
        client.delete().guaranteed().deletingChildrenIfNeeded().forPath("/basic");
        Check.equal(null, client.checkExists().forPath("/basic"));
    }

    private static String describe(ChildData node) {
        return node == null ? "absent" : node.getPath() + "=" + Check.text(node.getData());
    }

    @SuppressWarnings("deprecation")
    private static void nodeCache(CuratorFramework reader, CuratorFramework writer) throws Exception {
        BlockingQueue<String> seen = new LinkedBlockingQueue<>();
        try (NodeCache cache = new NodeCache(reader, "/setting")) {
            cache.getListenable().addListener(() -> seen.add(describe(cache.getCurrentData())));
            cache.start(true);
            writer.create().forPath("/setting", Check.bytes("1"));
            Check.next(seen, "/setting=1");
            writer.setData().forPath("/setting", Check.bytes("2"));
            Check.next(seen, "/setting=2");
            writer.delete().forPath("/setting");
            Check.next(seen, "absent");
        }
    }

    private static void curatorCache(CuratorFramework reader, CuratorFramework writer) throws Exception {
        BlockingQueue<String> seen = new LinkedBlockingQueue<>();
        reader.create().forPath("/tree", Check.bytes("root"));
        try (CuratorCache cache = CuratorCache.build(reader, "/tree")) {
            cache.listenable().addListener(CuratorCacheListener.builder()
                    .forAll((type, before, after) -> seen.add(describe(before) + " -> " + describe(after)))
                    .forInitialized(() -> seen.add("loaded"))
                    .build());
            cache.start();
            Check.next(seen, "absent -> /tree=root");
            Check.next(seen, "loaded");
            writer.create().forPath("/tree/a", Check.bytes("1"));
            Check.next(seen, "absent -> /tree/a=1");
            writer.create().forPath("/tree/a/b", Check.bytes("2"));
            Check.next(seen, "absent -> /tree/a/b=2");
            writer.setData().forPath("/tree/a/b", Check.bytes("3"));
            Check.next(seen, "/tree/a/b=2 -> /tree/a/b=3");
            writer.delete().forPath("/tree/a/b");
            Check.next(seen, "/tree/a/b=3 -> absent");
            Check.equal(2, cache.size());
        }
    }

    /** Unconditional increments add up only if the lock keeps them apart. */
    private static void mutex(List<CuratorFramework> clients) throws Exception {
        int rounds = 20;
        clients.get(0).create().forPath("/counter", Check.bytes("0"));
        List<Callable<Void>> workers = new ArrayList<>();
        for (CuratorFramework client : clients) {
            workers.add(() -> {
                InterProcessMutex lock = new InterProcessMutex(client, "/locks/counter");
                for (int round = 0; round < rounds; round++) {
                    Check.equal(true, lock.acquire(Check.PATIENCE_SECONDS, TimeUnit.SECONDS));
                    int value = Integer.parseInt(Check.text(client.getData().forPath("/counter")));
                    client.setData().forPath("/counter", Check.bytes(String.valueOf(value + 1)));
                    lock.release();
                }
                return null;
            });
        }
        for (Future<Void> worker : Executors.newCachedThreadPool().invokeAll(workers)) {
            worker.get();
        }
        // A write of its own brings this client's member up to date.
        clients.get(0).create().forPath("/counted");
        Check.equal(String.valueOf(rounds * clients.size()), Check.text(clients.get(0).getData().forPath("/counter")));
    }

    private static void leaderLatch(List<CuratorFramework> clients) throws Exception {
        List<LeaderLatch> latches = new ArrayList<>();
        for (CuratorFramework client : clients) {
            LeaderLatch latch = new LeaderLatch(client, "/election", "candidate-" + latches.size());
            latch.start();
            latches.add(latch);
            Check.eventually("the candidate to enter", () -> latch.getOurPath() != null);
        }
        Check.equal(true, latches.get(0).await(Check.PATIENCE_SECONDS, TimeUnit.SECONDS));
        Check.equal(List.of(true, false, false), latches.stream().map(LeaderLatch::hasLeadership).toList());

        latches.get(0).close();
        Check.equal(true, latches.get(1).await(Check.PATIENCE_SECONDS, TimeUnit.SECONDS));
        Check.equal(false, latches.get(2).hasLeadership());

        clients.get(1).close();
        Check.equal(true, latches.get(2).await(Check.PATIENCE_SECONDS, TimeUnit.SECONDS));
        Check.equal("candidate-2", latches.get(2).getLeader().getId());
    }
}
