package flakesift;

import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.nio.file.StandardOpenOption;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.TestSource;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;

/**
 * Times the tests of the project's own command, where that runs them at once, and starts a pair at set times.
 *
 * <p>JUnit calls it while it holds the test's locks, so two tests under one lock still never overlap.
 */
public final class Overlaps implements TestExecutionListener {
    private static final long PATIENCE_NANOS = 5_000_000_000L;
    private static final long POLL_NANOS = 200_000;

    private final String times = System.getenv("FLAKESIFT_TIMES");
    private final String meeting = System.getenv("FLAKESIFT_MEETING");
    private final String process = ManagementFactory.getRuntimeMXBean().getName().split("@")[0];
    /** The wall clock counts only milliseconds. */
    private final long nanosSince1970 = System.currentTimeMillis() * 1_000_000 - System.nanoTime();
    private final Map<String, Long> starts = new ConcurrentHashMap<>();

    @Override
    public void executionStarted(TestIdentifier test) {
        String name = nameOf(test);
        if (name != null && times != null) {
            if (meeting != null) {
                meet(name);
            }
            starts.put(test.getUniqueId(), now());
        }
    }

    @Override
    public void executionFinished(TestIdentifier test, TestExecutionResult result) {
        Long start = starts.remove(test.getUniqueId());
        if (start != null) {
            String line = start + " " + now() + " " + process + " " + nameOf(test) + "\n";
            write(Paths.get(times), line, StandardOpenOption.APPEND);
        }
    }

    private long now() {
        return (nanosSince1970 + System.nanoTime()) / 1000;
    }

    private static String nameOf(TestIdentifier test) {
        TestSource source = test.getSource().orElse(null);
        if (!(source instanceof MethodSource)) {
            return null;
        }
        return ((MethodSource) source).getClassName() + "#" + ((MethodSource) source).getMethodName();
    }

    private void meet(String name) {
        List<String> lines = delays();
        for (int index = 0; index < lines.size(); index++) {
            String[] words = lines.get(index).split(" ", 2);
            File mark = new File(meeting, Integer.toString(index));
            if (words[1].equals(name) && !mark.exists()) {
                write(mark.toPath(), "", StandardOpenOption.CREATE);
                long begun = System.nanoTime();
                while (new File(meeting).list().length <= lines.size() && System.nanoTime() - begun < PATIENCE_NANOS) {
                    LockSupport.parkNanos(POLL_NANOS);
                }
                long until = System.nanoTime() + Long.parseLong(words[0]) * 1000;
                while (System.nanoTime() < until) {
                    LockSupport.parkNanos(until - System.nanoTime());
                }
            }
        }
    }

    private List<String> delays() {
        try {
            return Files.readAllLines(Paths.get(meeting, "delays"));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static void write(Path file, String text, StandardOpenOption how) {
        try {
            Files.write(file, text.getBytes(StandardCharsets.UTF_8), how);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
