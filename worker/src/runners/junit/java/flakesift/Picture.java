package flakesift;

import java.lang.reflect.Array;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.Deque;
import java.util.HashSet;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.TimeZone;
import java.util.TreeSet;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;

/** The JVM's settings, and a shallow copy of each object that the static fields of some classes lead to. */
final class Picture {
    private static final int DEPTH = 4;
    private static final int MOST_PARTS = 200_000;
    private static final int LONGEST_ARRAY = 10_000;
    private static final long STOPPING_MILLIS = 1000;

    private final List<Part<?>> parts = new ArrayList<>();
    private final Set<Class<?>> own;
    private final Set<Object> seen = Collections.newSetFromMap(new IdentityHashMap<>());
    private final Deque<Runnable> unvisited = new ArrayDeque<>();
    private final Properties properties;
    private final Set<Thread> threads = Thread.getAllStackTraces().keySet();

    private interface Writer<T> {
        void write(T saved) throws Exception;
    }

    private static final class Part<T> {
        String kind;
        String name;
        String ownerAndShape;
        Callable<T> reader;
        Writer<T> writer;
        T saved;
    }

    /** A list that is compared by what it holds, so that none of the project's code runs. */
    private static final class Items {
        final List<Object> all;

        Items(Collection<?> items) {
            all = new ArrayList<>(items);
        }
    }

    Picture(List<Class<?>> classes) {
        own = new HashSet<>(classes);
        add("other", "the default locale", "\t", Locale::getDefault, Locale::setDefault);
        add("other", "the default time zone", "\t", TimeZone::getDefault, TimeZone::setDefault);
        add("other", "System.out", "\t", () -> System.out, System::setOut);
        add("other", "System.err", "\t", () -> System.err, System::setErr);
        add("other", "System.in", "\t", () -> System.in, System::setIn);
        Thread current = Thread.currentThread();
        add("other", "the thread's interruption", "\t", current::isInterrupted, no -> Thread.interrupted());
        properties = (Properties) System.getProperties().clone();
        for (Class<?> type : classes) {
            visitFields(type, null, type.getName(), type.getName(), 0);
        }
        // An object goes by the shortest name that leads to it.
        while (!unvisited.isEmpty() && parts.size() < MOST_PARTS) {
            unvisited.remove().run();
        }
    }

    /** Gives a line for each change, and undoes those that {@code restore} names. */
    List<String> compare(String restore) {
        List<String> lines = new ArrayList<>();
        Set<String> names = new TreeSet<>(properties.stringPropertyNames());
        names.addAll(System.getProperties().stringPropertyNames());
        for (String name : names) {
            String old = properties.getProperty(name);
            String now = System.getProperty(name);
            String how = old == null ? "created" : now == null ? "removed" : "changed";
            if (!isSame(old, now) && tell(lines, restore, "property\t" + name, how + "\t\t")) {
                System.getProperties().compute(name, (key, value) -> old);
            }
        }
        for (Part<?> part : parts) {
            compare(part, lines, restore);
        }
        for (Thread thread : Thread.getAllStackTraces().keySet()) {
            if (!threads.contains(thread) && tell(lines, restore, "thread\t" + thread.getName(), "created\t\t")) {
                stop(thread);
            }
        }
        return lines;
    }

    private static <T> void compare(Part<T> part, List<String> lines, String restore) {
        try {
            String key = part.kind + "\t" + part.name;
            boolean isChanged = !isSame(part.saved, part.reader.call());
            if (isChanged && tell(lines, restore, key, "changed\t" + part.ownerAndShape)) {
                part.writer.write(part.saved);
            }
        } catch (Exception error) {
            // The victim goes on failing, so the change is not confirmed.
        }
    }

    /** Says whether it is to be undone. */
    private static boolean tell(List<String> lines, String restore, String key, String rest) {
        lines.add(key + "\t" + rest);
        return restore.contains("\n" + key + "\n");
    }

    private static void stop(Thread thread) {
        thread.interrupt();
        try {
            thread.join(STOPPING_MILLIS);
        } catch (InterruptedException error) {
            Thread.currentThread().interrupt();
        }
    }

    private static boolean isSame(Object old, Object now) {
        if (old instanceof Items) {
            List<Object> before = ((Items) old).all;
            List<Object> after = ((Items) now).all;
            boolean areSame = before.size() == after.size();
            for (int at = 0; areSame && at < before.size(); at++) {
                areSame = isSame(before.get(at), after.get(at));
            }
            return areSame;
        }
        boolean isValue = old instanceof String || old instanceof Number || old instanceof Boolean;
        return old == now || (isValue || old instanceof Character || old instanceof TimeZone) && old.equals(now);
    }

    /** Gives its present value. */
    private <T> T add(String kind, String name, String ownerAndShape, Callable<T> reader, Writer<T> writer) {
        Part<T> part = new Part<>();
        part.kind = kind;
        part.name = name;
        part.ownerAndShape = ownerAndShape;
        part.reader = reader;
        part.writer = writer;
        try {
            part.saved = reader.call();
            parts.add(part);
        } catch (Exception error) {
            // An object may refuse to be read, and a thread may be changing it.
        }
        return part.saved;
    }

    /** The static ones if there is no holder. */
    private void visitFields(Class<?> type, Object holder, String name, String owner, int depth) {
        try {
            for (Field field : type.getDeclaredFields()) {
                if (Modifier.isStatic(field.getModifiers()) == (holder == null) && !field.isSynthetic()) {
                    field.setAccessible(true);
                    String path = name + "." + field.getName();
                    Writer<Object> writer = old -> field.set(holder, old);
                    Object value = add("attribute", path, owner + "\t", () -> field.get(holder), writer);
                    unvisited.add(() -> visit(value, path, owner, depth + 1));
                }
            }
        } catch (LinkageError | RuntimeException error) {
            // A field's type may be missing, or its module closed.
        }
    }

    @SuppressWarnings("unchecked")
    private void visit(Object value, String name, String owner, int depth) {
        if (value == null || depth > DEPTH || !seen.add(value)) {
            return;
        }
        String cell = owner + "\tcell";
        Items items = null;
        if (value instanceof Map) {
            Map<Object, Object> map = (Map<Object, Object>) value;
            items = add("attribute", name, owner + "\tmap", () -> entriesOf(map), old -> refill(map, old.all));
        } else if (value instanceof Collection) {
            Collection<Object> all = (Collection<Object>) value;
            String shape = all instanceof Set ? "\tset" : "\tlist";
            items = add("attribute", name, owner + shape, () -> new Items(all), old -> {
                all.clear();
                all.addAll(old.all);
            });
        } else if (value.getClass().isArray() && Array.getLength(value) <= LONGEST_ARRAY) {
            items = add("attribute", name, owner + "\tarray", () -> elementsOf(value), old -> {
                for (int at = 0; at < old.all.size(); at++) {
                    Array.set(value, at, old.all.get(at));
                }
            });
        } else if (value instanceof AtomicInteger) {
            add("attribute", name, cell, ((AtomicInteger) value)::get, ((AtomicInteger) value)::set);
        } else if (value instanceof AtomicLong) {
            add("attribute", name, cell, ((AtomicLong) value)::get, ((AtomicLong) value)::set);
        } else if (value instanceof AtomicBoolean) {
            add("attribute", name, cell, ((AtomicBoolean) value)::get, ((AtomicBoolean) value)::set);
        } else if (value instanceof AtomicReference) {
            AtomicReference<Object> reference = (AtomicReference<Object>) value;
            add("attribute", name, cell, reference::get, reference::set);
        } else if (value instanceof ThreadLocal) {
            ThreadLocal<Object> local = (ThreadLocal<Object>) value;
            Object held = add("attribute", name, cell, local::get, local::set);
            unvisited.add(() -> visit(held, name + ".get()", owner, depth + 1));
        }
        for (Object item : items == null ? Collections.emptyList() : items.all) {
            if (item != null && !(item instanceof String || item instanceof Number)) {
                unvisited.add(() -> visit(item, name + "[\u2026]", owner, depth + 1));
            }
        }
        for (Class<?> type = value.getClass(); own.contains(type); type = type.getSuperclass()) {
            visitFields(type, value, name, owner, depth);
        }
    }

    private static Items entriesOf(Map<Object, Object> map) {
        Items items = new Items(Collections.emptyList());
        map.forEach((key, value) -> Collections.addAll(items.all, key, value));
        return items;
    }

    private static void refill(Map<Object, Object> map, List<Object> entries) {
        map.clear();
        for (int at = 0; at < entries.size(); at += 2) {
            map.put(entries.get(at), entries.get(at + 1));
        }
    }

    private static Items elementsOf(Object array) {
        Items items = new Items(Collections.emptyList());
        for (int at = 0; at < Array.getLength(array); at++) {
            items.all.add(Array.get(array, at));
        }
        return items;
    }
}
