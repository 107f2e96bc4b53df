import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;

/** Charges each message's amount, once. */
public final class Handler {
    private record Answer(int status, String body) {}

    // In production: a unique key, written in the same transaction as the work.
    private static final Set<String> CHARGED = ConcurrentHashMap.newKeySet();

    private static Answer charge(String id, String amount) {
        if (!amount.matches("[1-9][0-9]*")) {
            return new Answer(422, "the amount must be a positive number"); // Can never work: a dead letter now.
        }
        if (Files.exists(Path.of("maintenance"))) {
            return new Answer(503, "the ledger is closed"); // Not now: it comes again, and spends no attempt.
        }
        if (CHARGED.add(id)) { // A repeat is a success too.
            System.out.println("charged " + amount);
        }
        return new Answer(200, "");
    }

    private static void handle(HttpExchange exchange) throws IOException {
        try (exchange) {
            var amount = new String(exchange.getRequestBody().readAllBytes(), UTF_8);
            var answer = charge(exchange.getRequestHeaders().getFirst("Redrive-Id"), amount);
            var body = answer.body().getBytes(UTF_8);
            exchange.sendResponseHeaders(answer.status(), body.length == 0 ? -1 : body.length);
            exchange.getResponseBody().write(body);
        }
    }

    public static void main(String[] args) throws IOException {
        int port = Integer.parseInt(System.getenv().getOrDefault("PORT", "8080"));
        var server = HttpServer.create(new InetSocketAddress("127.0.0.1", port), 128);
        server.createContext("/", Handler::handle);
        server.setExecutor(Executors.newCachedThreadPool());
        server.start();
    }
}
