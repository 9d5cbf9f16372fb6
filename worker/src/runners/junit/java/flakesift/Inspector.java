package flakesift;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/** Reports what some tests have changed in the JVM, and undoes chosen changes before the next test. */
final class Inspector {
    private static final int TESTS = Integer.parseInt(System.getenv("FLAKESIFT_INSPECTED"));
    private static final int MOST_CLASSES = 20_000;

    private static Picture picture;
    private static boolean isOver;

    private Inspector() {}

    /** A class or a test begins, with these places inside. What a class sets up for the victim too is no leak. */
    static synchronized void reach(int first, int last) {
        try {
            if (picture == null && last < TESTS) {
                picture = new Picture(projectClasses());
            } else if (picture != null && first >= TESTS && !isOver) {
                isOver = true;
                List<String> lines = picture.compare(System.getenv("FLAKESIFT_RESTORE"));
                Files.write(Paths.get(System.getenv("FLAKESIFT_CHANGES")), lines, UTF_8);
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    /** They are initialised now, since a class that a test was the first to use would have no earlier state. */
    private static List<Class<?>> projectClasses() throws IOException {
        List<Class<?>> classes = new ArrayList<>();
        for (String entry : System.getProperty("java.class.path").split(File.pathSeparator)) {
            Path folder = Paths.get(entry);
            if (Files.isDirectory(folder) && !Files.exists(folder.resolve("flakesift/Main.class"))) {
                try (Stream<Path> files = Files.walk(folder)) {
                    files.map(file -> folder.relativize(file).toString())
                            .filter(name -> name.endsWith(".class"))
                            .sorted()
                            .limit(MOST_CLASSES)
                            .forEach(name -> initialise(name.replaceAll("\\.class$", "").replace('/', '.'), classes));
                }
            }
        }
        return classes;
    }

    private static void initialise(String name, List<Class<?>> classes) {
        try {
            classes.add(Class.forName(name));
        } catch (ClassNotFoundException | Error error) {
            // It holds no state that a test could change.
        }
    }
}
