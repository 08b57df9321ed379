import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException.ConnectionLossException;
import org.apache.zookeeper.KeeperException.NoAuthException;
import org.apache.zookeeper.ZooDefs;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.client.ZKClientConfig;
import org.apache.zookeeper.data.ACL;
import org.apache.zookeeper.data.Id;

/**
 * Arguments: the directory of stores, a port that needs certificates, a unified one that wants them, and one
 * whose trust store has the authority only in a key's chain.
 */
public final class TlsClients {
    private static Path stores;

    public static void main(String[] arguments) {
        Check.scenario(() -> {
            stores = Path.of(arguments[0]);
            String secure = arguments[1];
            String unified = arguments[2];

            ZooKeeper ann = connect(secure, "ann", "ca");
            byte[] large = new byte[900_000];
            Arrays.fill(large, (byte) 7);
            ann.create("/anns", large, ZooDefs.Ids.CREATOR_ALL_ACL, CreateMode.PERSISTENT);
            Check.equal(true, Arrays.equals(large, ann.getData("/anns", false, null)));
            Id subject = new Id("x509", "CN=ann,O=Acme\\, Inc.,C=SE");
            Check.equal(List.of(new ACL(ZooDefs.Perms.ALL, subject)), ann.getACL("/anns", null));
            Check.fails(NoAuthException.class, () -> connect(secure, "bob", "ca").getData("/anns", false, null));
            Check.equal(1, connect(secure, "root", "ca").setData("/anns", Check.bytes("seen"), 0).getVersion());
            Check.equal(false, isServed(connect(secure, null, "ca")));
            Check.equal(false, isServed(connect(secure, "stranger", "ca")));
            Check.equal(false, isServed(new ZooKeeper(secure, 30_000, event -> {})));

            connect(unified, "ann", "ca").create("/anns", null, ZooDefs.Ids.CREATOR_ALL_ACL, CreateMode.PERSISTENT);
            Check.fails(NoAuthException.class, () -> connect(unified, null, "ca").getData("/anns", false, null));
            Check.equal(List.of("anns", "zookeeper"), new Session(unified).children("/"));
            Check.equal(false, isServed(connect(unified, "stranger", "ca")));
            Check.equal(false, isServed(connect(arguments[3], "ann", "ca")));

            Check.equal(false, isServed(connect(secure, "ann", "other-ca")));
            Files.write(stores.resolve("server.pem"), Files.readAllBytes(stores.resolve("renewed.pem")));
            Check.eventually("the new certificate", () -> isServed(connect(secure, "ann", "other-ca")));
            Check.equal("seen", Check.text(ann.getData("/anns", false, null)));
        });
    }

    private static ZooKeeper connect(String address, String user, String authority) throws Exception {
        ZKClientConfig config = new ZKClientConfig();
        config.setProperty("zookeeper.client.secure", "true");
        config.setProperty("zookeeper.clientCnxnSocket", "org.apache.zookeeper.ClientCnxnSocketNetty");
        config.setProperty("zookeeper.ssl.trustStore.location", stores.resolve(authority + ".pem").toString());
        if (user != null) {
            config.setProperty("zookeeper.ssl.keyStore.location", stores.resolve(user + ".pem").toString());
        }
        return new ZooKeeper(address, 60_000, event -> {}, config);
    }

    private static boolean isServed(ZooKeeper zk) throws Exception {
        try (zk) {
            return zk.exists("/", false) != null;
        } catch (ConnectionLossException refused) {
            return false;
        }
    }
}
