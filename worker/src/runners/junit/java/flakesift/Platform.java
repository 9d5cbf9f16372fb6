package flakesift;

import java.lang.annotation.Annotation;
import java.lang.reflect.AnnotatedElement;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import org.junit.platform.engine.Filter;
import org.junit.platform.engine.FilterResult;
import org.junit.platform.engine.TestDescriptor;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.TestSource;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.engine.support.descriptor.ClassSource;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.EngineFilter;
import org.junit.platform.launcher.Launcher;
import org.junit.platform.launcher.LauncherDiscoveryRequest;
import org.junit.platform.launcher.PostDiscoveryFilter;
import org.junit.platform.launcher.TagFilter;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.TestPlan;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

/**
 * JUnit 5 and 6, and other engines of their platform, in one execution with the real lifecycle.
 *
 * <p>The order is made by sorting the engines' trees from inside a filter, which works in every version.
 */
final class Platform implements Framework {
    /** By unique id. */
    private final Map<String, Node> nodes = new HashMap<>();
    private final Launcher launcher = openLauncher();
    private List<Class<?>> classes;
    private Settings settings;
    private Selection selection;
    /** The project has chosen an order for the methods of every class. */
    private boolean hasDefaultOrder;

    /**
     * Build tools find and run the tests in one session, and its listeners may rely on that. It is opened by
     * reflection, since versions before 1.8 have none.
     */
    private static Launcher openLauncher() {
        try {
            Method open = LauncherFactory.class.getMethod("openSession");
            AutoCloseable session = (AutoCloseable) open.invoke(null);
            Main.closeAtEnd(session);
            return (Launcher) open.getReturnType().getMethod("getLauncher").invoke(session);
        } catch (NoSuchMethodException old) {
            return LauncherFactory.create();
        } catch (ReflectiveOperationException error) {
            throw new IllegalStateException(error);
        }
    }

    @Override
    public Node discover(List<Class<?>> candidates, Settings given, Reporter reporter) {
        classes = candidates;
        settings = given;
        selection = new Selection(given);
        Node root = new Node("JUnit Platform");
        Set<TestDescriptor> engines = new HashSet<>();
        PostDiscoveryFilter describing = descriptor -> {
            TestDescriptor engine = engineOf(descriptor);
            if (engines.add(engine)) {
                describe(engine, root.add(engine.getDisplayName()), "");
            }
            return FilterResult.included(null);
        };
        Set<Node> selected = new HashSet<>();
        LauncherDiscoveryRequest request = request(describing);
        hasDefaultOrder = request.getConfigurationParameters().get("junit.jupiter.testmethod.order.default")
                .filter(orderer -> !orderer.contains("Random")).isPresent();
        TestPlan plan = launcher.discover(request);
        for (TestIdentifier engine : plan.getRoots()) {
            plan.getDescendants(engine).forEach(found -> selected.add(nodes.get(found.getUniqueId())));
        }
        nodes.values().forEach(node -> node.isTest &= selected.contains(node));
        return root;
    }

    private LauncherDiscoveryRequest request(PostDiscoveryFilter filter) {
        LauncherDiscoveryRequestBuilder request = LauncherDiscoveryRequestBuilder.request();
        classes.forEach(type -> request.selectors(DiscoverySelectors.selectClass(type)));
        settings.withPrefix("platform.").forEach(request::configurationParameter);
        request.configurationParameter("junit.jupiter.execution.parallel.enabled", "false");
        request.filters(filter, EngineFilter.excludeEngines("junit-vintage"));
        addFilter(request, "includedGroups", TagFilter::includeTags);
        addFilter(request, "excludedGroups", TagFilter::excludeTags);
        addFilter(request, "includedEngines", EngineFilter::includeEngines);
        addFilter(request, "excludedEngines", EngineFilter::excludeEngines);
        return request.build();
    }

    private void addFilter(
            LauncherDiscoveryRequestBuilder request, String name, Function<List<String>, Filter<?>> filter) {
        if (!settings.list(name).isEmpty()) {
            request.filters(filter.apply(settings.list(name)));
        }
    }

    private static TestDescriptor engineOf(TestDescriptor descriptor) {
        return descriptor.getParent().map(Platform::engineOf).orElse(descriptor);
    }

    /** The names inside start with the prefix, which is empty for an engine. */
    private void describe(TestDescriptor descriptor, Node node, String prefix) {
        nodes.put(descriptor.getUniqueId().toString(), node);
        TestSource source = descriptor.getSource().orElse(null);
        // A parameterised class makes its tests as it runs.
        boolean isTemplate = descriptor.getUniqueId().toString().matches(".*class-template:[^/]*");
        node.isTest = !prefix.isEmpty() && (descriptor.isTest() || source instanceof MethodSource || isTemplate);
        if (node.isTest) {
            MethodSource method = source instanceof MethodSource ? (MethodSource) source : null;
            node.isTest = method == null || selection.hasMethod(method.getClassName(), method.getMethodName());
            return;
        }
        if (source instanceof ClassSource) {
            Class<?> type = ((ClassSource) source).getJavaClass();
            node.comesLate = descriptor.getParent().flatMap(TestDescriptor::getSource).isPresent();
            node.isPinned = hasDefaultOrder || declaresOrder(type);
        }
        for (TestDescriptor child : descriptor.getChildren()) {
            Node inside = node.add(nameOf(child, descriptor, prefix));
            describe(child, inside, inside.name);
        }
        if (source instanceof ClassSource && isAnnotated(((ClassSource) source).getJavaClass(), "TestClassOrder")) {
            node.children.forEach(child -> child.comesLate = false);
        }
    }

    private static String nameOf(TestDescriptor descriptor, TestDescriptor parent, String prefix) {
        TestSource source = descriptor.getSource().orElse(null);
        if (source instanceof ClassSource && !descriptor.isTest()) {
            Class<?> type = ((ClassSource) source).getJavaClass();
            boolean isNested = descriptor.getUniqueId().toString().matches(".*/\\[nested-class[^/]*");
            return prefix.isEmpty() ? type.getName()
                    : isNested ? prefix + "$" + type.getSimpleName() : prefix + "/" + type.getName();
        }
        if (source instanceof MethodSource && descriptor.getUniqueId().toString().contains("junit-jupiter")) {
            MethodSource method = (MethodSource) source;
            long namesakes = parent.getChildren().stream().map(other -> other.getSource().orElse(null))
                    .filter(other -> other instanceof MethodSource)
                    .filter(other -> ((MethodSource) other).getMethodName().equals(method.getMethodName())).count();
            String parameters = namesakes > 1 ? "(" + method.getMethodParameterTypes() + ")" : "";
            return prefix + "#" + method.getMethodName() + parameters;
        }
        return (prefix.isEmpty() ? "" : prefix + (descriptor.isTest() ? "#" : "/")) + descriptor.getDisplayName();
    }

    private static boolean declaresOrder(Class<?> type) {
        return isAnnotated(type, "TestMethodOrder") || isAnnotated(type, "TestClassOrder")
                || isAnnotated(type, "spock.lang.Stepwise", new HashSet<>())
                || Arrays.stream(type.getDeclaredMethods()).anyMatch(method -> isAnnotated(method, "Order"));
    }

    /** By name, as early versions lack these. An order that is random is not deliberate. */
    private static boolean isAnnotated(AnnotatedElement element, String name) {
        return isAnnotated(element, "org.junit.jupiter.api." + name, new HashSet<>());
    }

    private static boolean isAnnotated(AnnotatedElement element, String name, Set<Class<?>> seen) {
        for (Annotation annotation : element.getAnnotations()) {
            Class<?> type = annotation.annotationType();
            if (type.getName().equals(name)
                    ? !annotation.toString().contains("Random") : seen.add(type) && isAnnotated(type, name, seen)) {
                return true;
            }
        }
        return false;
    }

    @Override
    public void run(Node arranged, Reporter reporter) {
        Set<TestDescriptor> engines = new HashSet<>();
        PostDiscoveryFilter sorting = descriptor -> {
            if (engines.add(engineOf(descriptor))) {
                sort(engineOf(descriptor));
            }
            return FilterResult.includedIf(nodeOf(descriptor).place >= 0);
        };
        launcher.execute(request(sorting), new Listener(reporter));
    }

    /** Its own, or that of the test which it is part of. */
    private Node nodeOf(TestDescriptor descriptor) {
        Node own = nodes.get(descriptor.getUniqueId().toString());
        return own != null ? own : descriptor.getParent().map(this::nodeOf).orElse(new Node(""));
    }

    private void sort(TestDescriptor descriptor) {
        Node node = nodeOf(descriptor);
        if (node.isTest) {
            return;
        }
        List<TestDescriptor> children = new ArrayList<>(descriptor.getChildren());
        Map<Node, Integer> places = new HashMap<>();
        node.children.forEach(child -> places.put(child, places.size()));
        children.sort(Comparator.comparing(child -> places.getOrDefault(nodeOf(child), -1)));
        for (TestDescriptor child : children) {
            descriptor.removeChild(child);
            descriptor.addChild(child);
            sort(child);
        }
    }

    private final class Listener implements TestExecutionListener {
        private final Reporter reporter;
        /** Of the running test's parts. */
        private Throwable failure;
        private int passed;
        private int skipped;

        Listener(Reporter reporter) {
            this.reporter = reporter;
        }

        @Override
        public void executionStarted(TestIdentifier identifier) {
            Node node = nodes.get(identifier.getUniqueId());
            if (node != null) {
                failure = null;
                passed = 0;
                skipped = 0;
                reporter.started(node);
            }
        }

        @Override
        public void executionSkipped(TestIdentifier identifier, String reason) {
            finished(identifier, true, null);
        }

        @Override
        public void executionFinished(TestIdentifier identifier, TestExecutionResult result) {
            boolean hasFailed = result.getStatus() == TestExecutionResult.Status.FAILED;
            Throwable thrown = hasFailed ? result.getThrowable().orElse(new AssertionError()) : null;
            finished(identifier, result.getStatus() == TestExecutionResult.Status.ABORTED, thrown);
        }

        private void finished(TestIdentifier identifier, boolean wasSkipped, Throwable thrown) {
            Node node = nodes.get(identifier.getUniqueId());
            if (node == null) {
                if (failure == null && thrown != null) {
                    failure = thrown;
                    reporter.blamePart(identifier.getDisplayName());
                }
                skipped += wasSkipped ? 1 : 0;
                passed += identifier.isTest() && !wasSkipped ? 1 : 0;
                return;
            }
            boolean onlySkipped = node.isTest && skipped > 0 && passed == 0;
            reporter.ended(node, wasSkipped || onlySkipped, failure != null ? failure : thrown);
            failure = null;
        }
    }
}
