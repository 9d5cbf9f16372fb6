package flakesift;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/**
 * Lists a module's tests, or runs some in an order.
 *
 * <p>The injected code keeps to Java 8. It avoids lambdas and streams on the way to JUnit 4, which needs none: they
 * take a new JVM a tenth of a second to set up.
 */
public final class Main {
    private static final List<AutoCloseable> OPEN = new ArrayList<>();

    private Main() {}

    static void closeAtEnd(AutoCloseable resource) {
        OPEN.add(resource);
    }

    public static void main(String[] arguments) throws Exception {
        Settings settings = new Settings(arguments[0]);
        settings.applyToThisJvm();
        Reporter reporter = new Reporter(System.getenv("FLAKESIFT_EVENTS"));
        List<Class<?>> classes = load(settings, reporter);
        if (settings.order == null) {
            for (String name : settings.list("frameworks")) {
                reporter.list(framework(name).discover(classes, settings, reporter));
            }
        } else {
            if ("twice".equals(System.getenv("FLAKESIFT_CONDITION"))) {
                run(classes, new Settings(arguments[0]), new Reporter("/dev/null"));
            }
            run(classes, settings, reporter);
        }
        reporter.done();
        for (AutoCloseable resource : OPEN) {
            resource.close();
        }
        // A test may have left a thread running.
        System.exit(0);
    }

    /** Loads without initialising, so that only a test's own turn can have an effect. */
    private static List<Class<?>> load(Settings settings, Reporter reporter) {
        List<Class<?>> classes = new ArrayList<>();
        for (String name : settings.wantedClasses()) {
            try {
                Class<?> loaded = Class.forName(name, false, Main.class.getClassLoader());
                if (!loaded.isAnonymousClass() && !loaded.isLocalClass() && loaded.getMethods().length > 0) {
                    classes.add(loaded);
                }
            } catch (ClassNotFoundException | LinkageError error) {
                reporter.uncollected(name, error);
            }
        }
        return classes;
    }

    private static void run(List<Class<?>> classes, Settings settings, Reporter reporter)
            throws ReflectiveOperationException {
        for (Map.Entry<Node, Framework> turn : turns(classes, settings, reporter).entrySet()) {
            turn.getValue().run(turn.getKey(), reporter);
        }
    }

    /** The Platform is asked last, and only for tests that are left: it is slow to start. */
    private static Map<Node, Framework> turns(List<Class<?>> classes, Settings settings, Reporter reporter)
            throws ReflectiveOperationException {
        Map<Node, Framework> turns = new TreeMap<>();
        List<String> names = settings.list("frameworks");
        for (int at = names.size() - 1; at >= 0 && !settings.order.isEmpty(); at--) {
            Framework framework = framework(names.get(at));
            Node tests = framework.discover(classes, settings, reporter);
            if (tests.arrange(settings.order)) {
                turns.put(tests, framework);
            }
        }
        return turns;
    }

    /** Each is compiled only if the module has its library. */
    private static Framework framework(String name) throws ReflectiveOperationException {
        return (Framework) Class.forName("flakesift." + name).getDeclaredConstructor().newInstance();
    }
}
