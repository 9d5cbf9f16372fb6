package flakesift;

import java.io.File;
import java.lang.reflect.Method;
import java.net.MalformedURLException;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Deque;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Which of the methods of its test classes the build runs. */
final class Selection {
    private static final String RESOLVER = "org.apache.maven.surefire.api.testset.TestListResolver";
    private static final Pattern TOKEN = Pattern.compile("(?:any|none)\\(\\)|[&|]+|[!(),]|[^\\s&|!(),]+");
    private static final List<String> AND = Arrays.asList("&", "&&", "and");
    private static final List<String> OR = Arrays.asList("|", "||", ",", "or");
    private static final List<String> NOT = Arrays.asList("!", "not");

    private final String included;
    private final String excluded;
    private Object patterns;
    private Method shouldRun;

    /** Surefire's own matcher reads its patterns, in a class loader that no test sees. */
    Selection(Settings settings) {
        included = String.join(",", settings.list("includedGroups"));
        excluded = String.join(",", settings.list("excludedGroups"));
        if (settings.order != null || settings.list("methodPatterns").isEmpty()) {
            return;
        }
        try {
            List<URL> jars = new ArrayList<>();
            for (String jar : settings.list("surefireJars")) {
                jars.add(new File(jar).toURI().toURL());
            }
            ClassLoader loader = new URLClassLoader(jars.toArray(new URL[0]), null);
            boolean isVersion3 = loader.getResource(RESOLVER.replace('.', '/') + ".class") != null;
            Class<?> resolver = loader.loadClass(isVersion3 ? RESOLVER : RESOLVER.replace(".api.", "."));
            patterns = resolver.getConstructor(String.class).newInstance(settings.list("methodPatterns").get(0));
            shouldRun = resolver.getMethod("shouldRun", String.class, String.class);
        } catch (MalformedURLException | ReflectiveOperationException error) {
            throw new IllegalStateException("cannot read Surefire's patterns of methods", error);
        }
    }

    boolean hasMethod(String type, String method) {
        try {
            return patterns == null || (Boolean) shouldRun.invoke(patterns, type.replace('.', '/') + ".class", method);
        } catch (ReflectiveOperationException error) {
            throw new IllegalStateException(error);
        }
    }

    /** Takes the names of a JUnit 4 test's categories. An expression is in Surefire's syntax or that of tags. */
    boolean hasCategories(Set<String> names) {
        return (included.isEmpty() || either(tokens(included), names))
                && (excluded.isEmpty() || !either(tokens(excluded), names));
    }

    private static Deque<String> tokens(String expression) {
        Deque<String> tokens = new ArrayDeque<>();
        for (Matcher found = TOKEN.matcher(expression); found.find();) {
            tokens.add(found.group());
        }
        return tokens;
    }

    private static boolean take(Deque<String> tokens, List<String> spellings) {
        return !tokens.isEmpty() && spellings.contains(tokens.peek().toLowerCase(Locale.ROOT)) && tokens.poll() != null;
    }

    private static boolean either(Deque<String> tokens, Set<String> names) {
        boolean holds = false;
        do {
            boolean allHold = true;
            do {
                allHold &= term(tokens, names);
            } while (take(tokens, AND));
            holds |= allHold;
        } while (take(tokens, OR));
        return holds;
    }

    private static boolean term(Deque<String> tokens, Set<String> names) {
        if (take(tokens, NOT)) {
            return !term(tokens, names);
        }
        String word = String.valueOf(tokens.poll());
        if (word.equals("(")) {
            boolean holds = either(tokens, names);
            tokens.poll();
            return holds;
        }
        if (word.endsWith("()")) {
            return word.equals("none()") == names.isEmpty();
        }
        for (String name : names) {
            if (name.endsWith(word.replaceFirst("\\.class$", ""))) {
                return true;
            }
        }
        return false;
    }
}
