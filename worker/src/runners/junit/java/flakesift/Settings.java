package flakesift;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;

/** What the build tool would have given this JVM, and which tests are wanted. */
final class Settings {
    /** Each test's place, by its id. Null when the tests are to be listed. */
    final Map<String, Integer> order;

    private final Properties properties = new Properties();

    Settings(String path) throws IOException {
        try (InputStream file = Files.newInputStream(Paths.get(path))) {
            properties.load(file);
        }
        String tests = System.getenv("FLAKESIFT_TESTS");
        order = tests == null ? null : new HashMap<>();
        if (tests != null) {
            for (String id : Files.readAllLines(Paths.get(tests))) {
                order.put(id, order.size());
            }
        }
    }

    void applyToThisJvm() {
        System.getProperties().putAll(withPrefix("system."));
        if (Boolean.parseBoolean(properties.getProperty("enablesAssertions"))) {
            Main.class.getClassLoader().setDefaultAssertionStatus(true);
        }
    }

    List<String> list(String name) {
        List<String> lines = new ArrayList<>(Arrays.asList(properties.getProperty(name).split("\n")));
        lines.remove("");
        return lines;
    }

    Map<String, String> withPrefix(String prefix) {
        Map<String, String> found = new HashMap<>();
        for (String name : properties.stringPropertyNames()) {
            if (name.startsWith(prefix)) {
                found.put(name.substring(prefix.length()), properties.getProperty(name));
            }
        }
        return found;
    }

    /** The classes whose name starts a wanted id. */
    List<String> wantedClasses() {
        List<String> classes = list("classes");
        if (order != null) {
            Set<String> starts = new HashSet<>(order.keySet());
            for (String id : order.keySet()) {
                for (int at = 0; at < id.length(); at++) {
                    if ("#$/".indexOf(id.charAt(at)) >= 0) {
                        starts.add(id.substring(0, at));
                    }
                }
            }
            classes.retainAll(starts);
        }
        return classes;
    }
}
