package flakesift;

import java.lang.annotation.Annotation;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Set;
import junit.framework.TestCase;
import junit.framework.TestSuite;
import org.junit.Test;
import org.junit.experimental.categories.Category;
import org.junit.internal.runners.JUnit38ClassRunner;
import org.junit.runner.Description;
import org.junit.runner.JUnitCore;
import org.junit.runner.Request;
import org.junit.runner.RunWith;
import org.junit.runner.Runner;
import org.junit.runner.manipulation.Filter;
import org.junit.runner.notification.Failure;
import org.junit.runner.notification.RunListener;

/** JUnit 3 and 4, through their own runners, since the Vintage engine cannot order methods. */
final class Junit4 implements Framework {
    private final Map<Node, Found> classes = new HashMap<>();
    private Selection selection;

    /** A class that the build tool would run. */
    private static final class Found {
        final Map<Description, Node> nodes = new HashMap<>();
        Class<?> type;
        Runner runner;
    }

    @Override
    public Node discover(List<Class<?>> candidates, Settings settings, Reporter reporter) {
        selection = new Selection(settings);
        Node root = new Node("JUnit 4");
        for (Class<?> type : candidates) {
            if (isTestClass(type)) {
                Found found = new Found();
                found.type = type;
                found.runner = Request.aClass(type).getRunner();
                Node node = root.add(type.getName());
                describe(found.runner.getDescription(), node, found, new ArrayList<>());
                // A class with a suite method chooses its order itself, and may not let tests be left out.
                node.isPinned |= hasSuiteMethod(type);
                classes.put(node, found);
            }
        }
        return root;
    }

    private static boolean isTestClass(Class<?> type) {
        Class<?> outer = type.getEnclosingClass();
        if (Modifier.isAbstract(type.getModifiers()) || (outer != null && runsWith(outer, "Enclosed"))) {
            return false;
        }
        for (Method method : type.getMethods()) {
            if (method.isAnnotationPresent(Test.class)) {
                return true;
            }
        }
        boolean hasRunner = type.isAnnotationPresent(RunWith.class) && !runsWith(type, "JUnitPlatform");
        return hasRunner || TestCase.class.isAssignableFrom(type) || hasSuiteMethod(type);
    }

    private static boolean runsWith(Class<?> type, String runner) {
        RunWith declared = type.getAnnotation(RunWith.class);
        return declared != null && declared.value().getSimpleName().equals(runner);
    }

    private static boolean hasSuiteMethod(Class<?> type) {
        for (Method method : type.getMethods()) {
            if (method.getName().equals("suite") && method.getReturnType().getName().startsWith("junit.")) {
                return true;
            }
        }
        return false;
    }

    private void describe(Description description, Node node, Found found, List<Class<?>> around) {
        found.nodes.put(description, node);
        List<Class<?>> categories = new ArrayList<>(around);
        for (Annotation annotation : description.getAnnotations()) {
            // By name, as early versions lack them.
            String name = annotation.annotationType().getName();
            node.isPinned |= name.equals("org.junit.FixMethodOrder") || name.equals("org.junit.runner.OrderWith");
            if (annotation instanceof Category) {
                categories.addAll(Arrays.asList(((Category) annotation).value()));
            }
        }
        node.isTest = description.isTest() && isSelected(description, categories);
        for (Description child : description.getChildren()) {
            if (!found.nodes.containsKey(child)) {
                describe(child, node.add(nameOf(child, found.type.getName(), node)), found, categories);
            }
        }
    }

    private static String nameOf(Description description, String topClass, Node parent) {
        if (description.getMethodName() == null) {
            return parent.name + "/" + description.getDisplayName();
        }
        String type = description.getClassName();
        boolean isInside = type.equals(topClass) || type.startsWith(topClass + "$");
        return (isInside ? type : topClass + "/" + type) + "#" + description.getMethodName();
    }

    private boolean isSelected(Description test, List<Class<?>> categories) {
        Set<String> names = new HashSet<>();
        addWithParents(categories, names);
        return selection.hasCategories(names) && selection.hasMethod(test.getClassName(), test.getMethodName());
    }

    private static void addWithParents(List<Class<?>> types, Set<String> names) {
        for (Class<?> type : types) {
            if (type != null && names.add(type.getName())) {
                addWithParents(Collections.singletonList(type.getSuperclass()), names);
                addWithParents(Arrays.asList(type.getInterfaces()), names);
            }
        }
    }

    @Override
    public void run(Node arranged, Reporter reporter) {
        for (Node node : arranged.children) {
            Found found = classes.get(node);
            for (Iterator<Node> all = found.nodes.values().iterator(); all.hasNext();) {
                if (all.next().place < 0) {
                    all.remove();
                }
            }
            JUnitCore core = new JUnitCore();
            core.addListener(new Listener(found.nodes, node, reporter));
            reporter.started(node);
            core.run(request(node, found));
            reporter.ended(node, false, null);
        }
    }

    private static Request request(Node node, Found found) {
        if (found.runner.getClass() == JUnit38ClassRunner.class) {
            TestSuite suite = new TestSuite(node.name);
            for (Node test : node.testsLeft()) {
                suite.addTest(TestSuite.createTest(found.type.asSubclass(TestCase.class), test.name.split("#", 2)[1]));
            }
            return Request.runner(new JUnit38ClassRunner(suite));
        }
        Filter wanted = new Filter() {
            @Override
            public boolean shouldRun(Description description) {
                return found.nodes.containsKey(description);
            }

            @Override
            public String describe() {
                return "the tests that were asked for";
            }
        };
        Request filtered = Request.runner(found.runner).filterWith(wanted);
        return node.isPinned ? filtered : filtered.sortWith(new Comparator<Description>() {
            @Override
            public int compare(Description one, Description other) {
                return found.nodes.getOrDefault(one, node).compareTo(found.nodes.getOrDefault(other, node));
            }
        });
    }

    private static final class Listener extends RunListener {
        private final Map<Description, Node> nodes;
        private final Node top;
        private final Reporter reporter;
        private Description running;
        private Throwable failure;
        private boolean wasSkipped;

        Listener(Map<Description, Node> nodes, Node top, Reporter reporter) {
            this.nodes = nodes;
            this.top = top;
            this.reporter = reporter;
        }

        @Override
        public void testStarted(Description description) {
            running = description;
            failure = null;
            wasSkipped = false;
            if (nodes.containsKey(description)) {
                reporter.started(nodes.get(description));
            }
        }

        @Override
        public void testFailure(Failure failed) {
            if (running == null) {
                reporter.ended(nodes.getOrDefault(failed.getDescription(), top), false, failed.getException());
            } else if (failure == null) {
                failure = failed.getException();
            }
        }

        @Override
        public void testAssumptionFailure(Failure failed) {
            wasSkipped = true;
            if (running == null) {
                testIgnored(failed.getDescription());
            }
        }

        @Override
        public void testIgnored(Description description) {
            if (nodes.containsKey(description)) {
                reporter.ended(nodes.get(description), true, null);
            }
        }

        @Override
        public void testFinished(Description description) {
            running = null;
            if (nodes.containsKey(description)) {
                reporter.ended(nodes.get(description), wasSkipped, failure);
            }
        }
    }
}
