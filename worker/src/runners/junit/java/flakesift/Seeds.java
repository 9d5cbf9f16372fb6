package flakesift;

import java.io.ByteArrayOutputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.lang.instrument.ClassDefinition;
import java.lang.instrument.Instrumentation;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/** An agent that holds Java's generators. They seed themselves from the clock, and here get a constant in its place. */
public final class Seeds {
    private static final String[] GENERATORS = {
        "java.util.Random", "java.util.SplittableRandom", "java.util.concurrent.ThreadLocalRandom",
        "jdk.internal.util.random.RandomSupport",
    };
    /** The bytes that follow each tag of a constant pool. Text has its length first. */
    private static final int[] SIZES = {0, 2, 0, 4, 4, 8, 8, 2, 2, 4, 4, 4, 4, 0, 0, 3, 2, 4, 4, 2, 2};
    private static final int POOL = 8;
    private static final byte TEXT = 1;
    private static final byte LONG = 5;
    private static final byte METHOD = 10;
    private static final byte LOAD_LONG = 0x14;
    private static final byte CALL_STATIC = (byte) 0xb8;

    private Seeds() {}

    public static void premain(String seed, Instrumentation instrumentation) throws Exception {
        for (String name : GENERATORS) {
            try (InputStream file = Object.class.getResourceAsStream("/" + name.replace('.', '/') + ".class")) {
                if (file != null) {
                    byte[] held = withConstantClock(read(file), Long.parseLong(seed) * 0x9E3779B97F4A7C15L);
                    instrumentation.redefineClasses(new ClassDefinition(Class.forName(name, false, null), held));
                }
            }
        }
    }

    private static byte[] read(InputStream file) throws IOException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        byte[] chunk = new byte[1 << 16];
        for (int length = file.read(chunk); length >= 0; length = file.read(chunk)) {
            bytes.write(chunk, 0, length);
        }
        return bytes.toByteArray();
    }

    /** A call that gives the time, and loading a constant, are three bytes each and leave the same on the stack. */
    private static byte[] withConstantClock(byte[] bytes, long constant) throws IOException {
        ByteBuffer file = ByteBuffer.wrap(bytes);
        int count = file.getChar(POOL);
        int[] starts = new int[count];
        int end = POOL + 2;
        for (int entry = 1; entry < count; entry += SIZES[bytes[starts[entry]]] == 8 ? 2 : 1) {
            starts[entry] = end;
            end += 1 + SIZES[bytes[end]] + (bytes[end] == TEXT ? file.getChar(end + 1) : 0);
        }
        for (int at = end; at + 2 < bytes.length; at++) {
            int entry = file.getChar(at + 1);
            if (bytes[at] == CALL_STATIC && entry < count && starts[entry] > 0 && bytes[starts[entry]] == METHOD) {
                int text = starts[file.getChar(starts[file.getChar(starts[entry] + 3)] + 1)];
                String method = new String(bytes, text + 3, file.getChar(text + 1), StandardCharsets.UTF_8);
                if (method.equals("nanoTime") || method.equals("currentTimeMillis")) {
                    // Two different constants, since some generators take the difference of the two clocks.
                    file.put(at, LOAD_LONG).putChar(at + 1, (char) (count + (method.equals("nanoTime") ? 0 : 2)));
                }
            }
        }
        file.putChar(POOL, (char) (count + 4));
        ByteArrayOutputStream held = new ByteArrayOutputStream();
        DataOutputStream writer = new DataOutputStream(held);
        writer.write(bytes, 0, end);
        for (long value : new long[] {constant, ~constant >>> 7}) {
            writer.writeByte(LONG);
            writer.writeLong(value);
        }
        writer.write(bytes, end, bytes.length - end);
        return held.toByteArray();
    }
}
