import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.ZooDefs;

/** A group of processes as ephemeral children: join, list, lose one, and delete the group. */
public final class GroupMembership {
    public static void main(String[] arguments) {
        Check.scenario(() -> {
            String[] members = arguments[0].split(",");
            Session admin = new Session(members[0]);
            admin.zk.create("/crew", null, ZooDefs.Ids.OPEN_ACL_UNSAFE, CreateMode.PERSISTENT);
            Check.equal(null, admin.zk.getData("/crew", false, null));
            Check.equal(List.of(), admin.children("/crew"));

            Session stayer = new Session(members[1]);
            for (String path : List.of("/crew/cook", "/crew/pilot")) {
                stayer.zk.create(path, null, ZooDefs.Ids.OPEN_ACL_UNSAFE, CreateMode.EPHEMERAL);
            }
            admin.sync();
            Check.equal(null, admin.zk.exists("/crew/lookout", true));
            String classPath = System.getProperty("java.class.path");
            Process lookout = new ProcessBuilder("java", "-cp", classPath, "GroupMember", members[2], "/crew/lookout")
                    .redirectError(ProcessBuilder.Redirect.INHERIT)
                    .start();
            Check.next(admin.events, "NodeCreated /crew/lookout");
            Check.equal(List.of("cook", "lookout", "pilot"), admin.children("/crew"));

            admin.zk.getChildren("/crew", true);
            long killedAt = System.nanoTime();
            lookout.destroyForcibly().waitFor();
            Check.next(admin.events, "NodeChildrenChanged /crew");
            long goneAfterMillis = TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - killedAt);
            // Its last ping may be a third of the timeout older than the kill.
            if (goneAfterMillis < GroupMember.TIMEOUT_MILLIS / 2) {
                throw new AssertionError("the session ended " + goneAfterMillis + " ms after its process");
            }
            Check.equal(List.of("cook", "pilot"), admin.children("/crew"));

            Check.fails(KeeperException.BadVersionException.class, () -> admin.zk.delete("/crew", 5));
            Check.fails(KeeperException.NotEmptyException.class, () -> admin.zk.delete("/crew", 0));
            for (String name : admin.children("/crew")) {
                admin.zk.delete("/crew/" + name, -1);
            }
            admin.zk.delete("/crew", 0);
            Check.fails(KeeperException.NoNodeException.class, () -> admin.children("/crew"));
        });
    }
}
