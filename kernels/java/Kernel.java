// The kernel for Java, run from source. src/agent/kernel.h lists the messages.
// JShell runs the cells in this same JVM, which halves the memory and the time to start.

import java.io.BufferedInputStream;
import java.io.DataInputStream;
import java.io.FileDescriptor;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.Random;
import java.util.SplittableRandom;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Collectors;
import jdk.jshell.EvalException;
import jdk.jshell.JShell;
import jdk.jshell.JShellException;
import jdk.jshell.Snippet;
import jdk.jshell.SnippetEvent;
import jdk.jshell.SourceCodeAnalysis;
import jdk.jshell.UnresolvedReferenceException;

public class Kernel {
    static final String[] PACKAGES = {
        "io", "math", "net", "nio.file", "util", "util.concurrent", "util.function", "util.regex",
        "util.stream",
    };

    static class CellError extends Exception {
        final String name, traceback;

        CellError(String name, String value, String traceback) {
            super(value == null ? "" : value);
            this.name = name;
            this.traceback = traceback;
        }
    }

    final JShell shell = JShell.builder().executionEngine("local").build();
    final Map<String, String> environment;
    final InputStream requests;
    final OutputStream events;
    volatile boolean interrupted;
    volatile long beganNanos;

    @SuppressWarnings("unchecked")
    Kernel() throws ReflectiveOperationException {
        var link = new FileDescriptor();
        var number = FileDescriptor.class.getDeclaredField("fd");
        number.setAccessible(true);
        number.setInt(link, 3);
        requests = new BufferedInputStream(new FileInputStream(link));
        events = new FileOutputStream(link);

        var writable = System.getenv().getClass().getDeclaredField("m");
        writable.setAccessible(true);
        environment = (Map<String, String>) writable.get(System.getenv());
        // E2B's clients read variables as properties.
        environment.forEach(System.getProperties()::putIfAbsent);
        for (String name : PACKAGES) shell.eval("import java." + name + ".*;");
    }

    /** By reflection, since the compiler would warn of this class on the first cell's stderr. */
    void handleInterrupts() throws ReflectiveOperationException {
        Class<?> signal = Class.forName("sun.misc.Signal");
        Class<?> handler = Class.forName("sun.misc.SignalHandler");
        Object stop = java.lang.reflect.Proxy.newProxyInstance(
            getClass().getClassLoader(), new Class<?>[] {handler}, (self, method, arguments) -> {
                // One this soon may be meant for the last cell. If not, the agent sends another.
                if (System.nanoTime() - beganNanos < 250_000_000) return null;
                interrupted = true;
                shell.stop();
                return null;
            });
        signal.getMethod("handle", signal, handler)
            .invoke(null, signal.getConstructor(String.class).newInstance("INT"), stop);
    }

    static String quote(String text) {
        var quoted = new StringBuilder("\"");
        for (char unit : text.toCharArray()) {
            if (unit >= ' ' && unit <= '~' && unit != '"' && unit != '\\') quoted.append(unit);
            else quoted.append("\\u").append(Integer.toHexString(0x10000 | unit), 1, 5);
        }
        return quoted.append('"').toString();
    }

    void send(String line) throws IOException {
        System.out.flush();
        events.write((line + "\n").getBytes(StandardCharsets.US_ASCII));
    }

    /** The variables, an empty string, the code, and another empty string. */
    String[] receive() throws IOException {
        int length = 0;
        for (int digit; (digit = requests.read()) != '\n'; length = 10 * length + digit - '0') {
            if (digit < 0) System.exit(0);
        }
        return new String(requests.readNBytes(length), StandardCharsets.UTF_8).split("\0", -1);
    }

    CellError describeRejection(Snippet snippet) {
        String problems = shell.diagnostics(snippet)
            .map(problem -> problem.getMessage(Locale.ROOT))
            .collect(Collectors.joining("\n"));
        String traceback = snippet.source().strip() + "\n" + problems;
        return new CellError("CompilationError", problems, traceback);
    }

    CellError describe(JShellException thrown) {
        if (thrown instanceof UnresolvedReferenceException) {
            var snippet = ((UnresolvedReferenceException) thrown).getSnippet();
            var missing = shell.unresolvedDependencies(snippet).collect(Collectors.joining(", "));
            return new CellError("CompilationError", snippet.name() + " needs " + missing, "");
        }
        String name = ((EvalException) thrown).getExceptionClassName();
        var traceback = new StringBuilder(name + ": " + thrown.getMessage());
        for (var frame : thrown.getStackTrace()) traceback.append("\n\tat ").append(frame);
        return new CellError(name, thrown.getMessage(), traceback.toString());
    }

    /** The value, if the snippet is an expression that has one. */
    String evaluateSnippet(String source) throws CellError {
        String value = null;
        for (SnippetEvent event : shell.eval(source)) {
            if (event.causeSnippet() != null) continue;
            if (event.status() == Snippet.Status.REJECTED) throw describeRejection(event.snippet());
            if (event.exception() != null) throw describe(event.exception());
            var kind = event.snippet().subKind();
            if (kind == Snippet.SubKind.TEMP_VAR_EXPRESSION_SUBKIND
                || kind == Snippet.SubKind.VAR_VALUE_SUBKIND) value = event.value();
        }
        return value;
    }

    void evaluate(String code) throws CellError, IOException {
        String value = null;
        while (!code.isBlank()) {
            var next = shell.sourceCodeAnalysis().analyzeCompletion(code);
            if (next.completeness() == SourceCodeAnalysis.Completeness.EMPTY) break;
            // Of what is incomplete, the compiler is to say what is missing.
            boolean isWhole = next.completeness().isComplete();
            value = evaluateSnippet(isWhole ? next.source() : code);
            code = isWhole ? next.remaining() : "";
            if (interrupted) throw new CellError("Interrupted", "the cell was interrupted", "");
        }
        if (value == null || value.equals("null")) return;
        if (value.length() >= 2 && value.startsWith("\"") && value.endsWith("\"")) {
            value = value.substring(1, value.length() - 1);
        }
        send("{\"type\":\"result\",\"is_main_result\":true,\"text\":" + quote(value) + "}");
    }

    static void set(Map<? super String, ? super String> map, String name, Object value) {
        if (value == null) map.remove(name);
        else map.put(name, value.toString());
    }

    void run(String[] request) throws IOException {
        Map<String, Object> variables = new HashMap<>(), properties = new HashMap<>();
        for (int at = 0; at < request.length - 3; at++) {
            String[] pair = request[at].split("=", 2);
            variables.put(pair[0], environment.put(pair[0], pair[1]));
            properties.put(pair[0], System.setProperty(pair[0], pair[1]));
        }
        try {
            evaluate(request[request.length - 2]);
        } catch (CellError error) {
            send("{\"type\":\"error\",\"name\":" + quote(error.name)
                + ",\"value\":" + quote(error.getMessage())
                + ",\"traceback\":" + quote(error.traceback) + "}");
        }
        variables.forEach((name, value) -> set(environment, name, value));
        properties.forEach((name, value) -> set(System.getProperties(), name, value));
    }

    /** The sandbox has been copied. */
    void renew(String[] request) throws IOException, ReflectiveOperationException {
        for (int at = 1; at < request.length - 3; at++) {
            String[] pair = request[at].split("=", 2);
            environment.put(pair[0], pair[1]);
            System.setProperty(pair[0], pair[1]);
        }
        try (var source = new DataInputStream(new FileInputStream("/dev/urandom"))) {
            Class<?> math = Class.forName("java.lang.Math$RandomNumberGeneratorHolder");
            ((Random) hidden(math, "randomNumberGenerator")).setSeed(source.readLong());
            if (hidden(Collections.class, "r") instanceof Random) {
                ((Random) hidden(Collections.class, "r")).setSeed(source.readLong());
            }
            // New generators take their seeds from these, and each cell has a new thread.
            ((AtomicLong) hidden(SplittableRandom.class, "defaultGen")).set(source.readLong());
            ((AtomicLong) hidden(ThreadLocalRandom.class, "seeder")).set(source.readLong());
        }
    }

    static Object hidden(Class<?> owner, String name) throws ReflectiveOperationException {
        var field = owner.getDeclaredField(name);
        field.setAccessible(true);
        return field.get(null);
    }

    public static void main(String[] arguments) throws Exception {
        var kernel = new Kernel();
        kernel.handleInterrupts();
        kernel.send("H");
        for (int count = 1; ; count++) {
            String[] request = kernel.receive();
            for (; request[0].equals("="); request = kernel.receive()) {
                kernel.renew(request);
                kernel.send("D");
            }
            kernel.beganNanos = System.nanoTime();
            kernel.interrupted = false;
            kernel.send("{\"type\":\"number_of_executions\",\"execution_count\":" + count + "}");
            kernel.run(request);
            kernel.send("D");
        }
    }
}
