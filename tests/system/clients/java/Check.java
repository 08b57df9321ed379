import java.nio.charset.StandardCharsets;
import java.util.Objects;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;

/** Assertions for the scenarios, each of which is a program that exits with 0 only if it passed. */
final class Check {
    static final int PATIENCE_SECONDS = 25;

    interface Action {
        void run() throws Exception;
    }

    private Check() {}

    /** Runs a scenario and ends the JVM, whatever threads the client has left running. */
    static void scenario(Action action) {
        try {
            action.run();
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    static void equal(Object expected, Object actual) {
        if (!Objects.equals(expected, actual)) {
            throw new AssertionError("expected " + expected + " but got " + actual);
        }
    }

    static void fails(Class<? extends Exception> expected, Action action) {
        try {
            action.run();
        } catch (Exception actual) {
            equal(expected, actual.getClass());
            return;
        }
        throw new AssertionError("expected " + expected + " but it succeeded");
    }

    static void next(BlockingQueue<String> queue, String expected) throws InterruptedException {
        equal(expected, queue.poll(PATIENCE_SECONDS, TimeUnit.SECONDS));
    }

    static void eventually(String what, Callable<Boolean> condition) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(PATIENCE_SECONDS);
        while (!condition.call()) {
            if (System.nanoTime() > deadline) {
                throw new AssertionError("gave up waiting for: " + what);
            }
            Thread.sleep(20);
        }
    }

    static byte[] bytes(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }

    static String text(byte[] bytes) {
        return new String(bytes, StandardCharsets.UTF_8);
    }
}
