package flakesift;

import java.util.List;

/** One way of finding and running tests. */
interface Framework {
    /** Runs no test. */
    Node discover(List<Class<?>> classes, Settings settings, Reporter reporter);

    /** Runs what is left of the discovered tests, in their new order. */
    void run(Node arranged, Reporter reporter);
}
