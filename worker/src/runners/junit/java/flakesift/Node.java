package flakesift;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;

/** A test, or something that holds tests. What a test makes while it runs, such as its invocations, is part of it. */
final class Node implements Comparable<Node> {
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
        char[] letters = new String(name.getBytes(UTF_8), UTF_8).toCharArray();
        for (int at = 0; at < letters.length; at++) {
            letters[at] = letters[at] < ' ' ? ' ' : letters[at];
        }
        this.name = new String(letters);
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
            List<Node> all = new ArrayList<>(children);
            children.clear();
            place = -1;
            for (Node child : all) {
                if (child.arrange(order)) {
                    children.add(child);
                    place = Math.max(place, child.place);
                }
            }
            Collections.sort(children);
        }
        return place >= 0;
    }

    @Override
    public int compareTo(Node other) {
        return comesLate == other.comesLate ? Integer.compare(place, other.place) : comesLate ? 1 : -1;
    }

    List<Node> testsLeft() {
        List<Node> left = new ArrayList<>();
        if (isTest && !hasEnded) {
            left.add(this);
        }
        for (Node child : children) {
            left.addAll(child.testsLeft());
        }
        return left;
    }
}
