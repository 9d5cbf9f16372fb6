package flakesift;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;

/** A test, or something that holds tests. What a test makes while it runs, such as its invocations, is part of it. */
final class Node {
    /** A test's id, or the start of the ids inside. */
    final String name;
    final List<Node> children = new ArrayList<>();
    boolean isTest;
    /** Its children are deliberately ordered. */
    boolean isPinned;
    /** The framework runs it after the tests beside it. */
    boolean comesLate;
    /** The place in the order of the last test inside. */
    int place;
    boolean hasEnded;

    Node(String name) {
        // An id is one line, and UTF-8.
        this.name = name.replaceAll("[\\p{Cntrl}\\p{Cs}]", " ");
    }

    Node add(String childName) {
        Node child = new Node(childName);
        children.add(child);
        return child;
    }

    /** Keeps the tests of the order, as near to it as holding together allows. Says whether any is left. */
    boolean arrange(Map<String, Integer> order) {
        if (isTest) {
            // An id that comes twice is taken the first time.
            Integer wanted = order.remove(name);
            place = wanted == null ? -1 : wanted;
        } else {
            children.removeIf(child -> !child.arrange(order));
            children.sort(Comparator.comparing((Node child) -> child.comesLate).thenComparing(child -> child.place));
            place = children.stream().mapToInt(child -> child.place).max().orElse(-1);
        }
        return place >= 0;
    }

    void eachTest(Consumer<Node> action) {
        if (isTest) {
            action.accept(this);
        }
        children.forEach(child -> child.eachTest(action));
    }

    List<Node> testsLeft() {
        List<Node> left = new ArrayList<>();
        eachTest(left::add);
        left.removeIf(test -> test.hasEnded);
        return left;
    }
}
