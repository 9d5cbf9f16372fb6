package flakesift;

import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;

/** Tells the driver what happens. Frameworks call it for tests and for what holds them. */
final class Reporter {
    private static final int MOST_MESSAGE_CHARACTERS = 4000;
    private static final boolean IS_PROVOKED = System.getenv("FLAKESIFT_CONDITION") != null;
    private static final boolean IS_INSPECTED = System.getenv("FLAKESIFT_INSPECTED") != null;

    private final OutputStream pipe;
    private final Set<String> listed = new HashSet<>();
    private Node running;
    private String failingPart = "";

    Reporter(String path) throws IOException {
        pipe = new FileOutputStream(path);
    }

    void list(Node tests) {
        list(tests, new ArrayList<>(), null);
    }

    private void list(Node node, List<String> groups, String pin) {
        if (node.isTest && listed.add(node.name)) {
            String pinned = pin == null ? "null" : quoted(pin);
            send("test", "\"id\":" + quoted(node.name), "\"groups\":" + groups, "\"pin\":" + pinned);
        }
        groups.add(quoted(node.name));
        for (Node child : node.children) {
            list(child, groups, pin == null && node.isPinned && !child.comesLate ? node.name : pin);
        }
        groups.remove(groups.size() - 1);
    }

    void uncollected(String name, Throwable error) {
        send("uncollected", "\"module\":" + quoted(name), "\"message\":" + quoted(summary(error)));
    }

    /** A class is set up on behalf of its first test. */
    void started(Node node) {
        List<Node> left = node.testsLeft();
        if (!left.isEmpty() && IS_INSPECTED) {
            Inspector.reach(left.get(0).place, left.get(left.size() - 1).place);
        }
        if (!left.isEmpty() && left.get(0) != running) {
            running = left.get(0);
            send("start", "\"test\":" + running.place);
            if (IS_PROVOKED) {
                // The preloaded library takes this to mean that a test begins.
                new File("/flakesift/test-begins").canRead();
            }
        }
    }

    /** Names the invocation that the running test's failure is from. */
    void blamePart(String name) {
        failingPart = "\nat the invocation: " + name;
    }

    /** Ends the tests inside that have not ended. If there are none, a failure belongs to no test. */
    void ended(Node node, boolean wasSkipped, Throwable failure) {
        List<Node> left = node.testsLeft();
        if (left.isEmpty() && failure != null) {
            send("shared_failure", "\"name\":" + quoted(node.name), "\"message\":" + quoted(summary(failure)));
        }
        for (Node test : left) {
            started(test);
            test.hasEnded = true;
            if (failure != null) {
                String type = "\"type\":" + quoted(failure.getClass().getName());
                String message = "\"message\":" + quoted((describe(failure, test) + failingPart).trim());
                send("end", "\"status\":\"failed\"", type, message);
                failingPart = "";
            } else {
                send("end", "\"status\":" + quoted(wasSkipped ? "skipped" : node.isTest ? "passed" : "missing"));
            }
        }
    }

    void done() {
        send("done");
    }

    private static String summary(Throwable error) {
        return error.getCause() == null ? error.toString() : error + "\nCaused by " + error.getCause();
    }

    /** Its message, its cause, and where the test's class was. */
    private static String describe(Throwable failure, Node test) {
        List<String> lines = new ArrayList<>();
        if (failure.getMessage() != null) {
            String message = failure.getMessage();
            lines.add(message.substring(0, Math.min(message.length(), MOST_MESSAGE_CHARACTERS)));
        }
        if (failure.getCause() != null) {
            lines.add("Caused by " + failure.getCause());
        }
        for (StackTraceElement frame : failure.getStackTrace()) {
            if (test.name.startsWith(frame.getClassName())) {
                lines.add("at " + frame.getFileName() + ":" + frame.getLineNumber());
                break;
            }
        }
        return String.join("\n", lines);
    }

    private static String quoted(String text) {
        StringBuilder json = new StringBuilder("\"");
        for (char letter : text.toCharArray()) {
            if (letter < ' ' || letter == '"' || letter == '\\') {
                json.append("\\u").append(Integer.toHexString(0x10000 | letter).substring(1));
            } else {
                json.append(letter);
            }
        }
        return json.append('"').toString();
    }

    private synchronized void send(String event, String... fields) {
        StringBuilder line = new StringBuilder("{\"event\":\"").append(event).append('"');
        for (String field : fields) {
            line.append(',').append(field);
        }
        try {
            pipe.write(line.append("}\n").toString().getBytes(StandardCharsets.UTF_8));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
