// Usage: Fetch LIBRARY URL...
import java.net.HttpURLConnection;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

class Fetch {
    static final String AGENT = System.getenv("AGENT");
    static final String READ_TIMEOUT = System.getenv("READ_TIMEOUT");

    public static void main(String[] arguments) throws Exception {
        for (int n = 1; n < arguments.length; n++) {
            var url = URI.create(arguments[n]);
            System.out.println(arguments[0].equals("HttpClient") ? withClient(url) : withConnection(url));
        }
    }

    static String withClient(URI url) throws Exception {
        var request = HttpRequest.newBuilder(url);
        if (AGENT != null) request.header("User-Agent", AGENT);
        var response = HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.ofString());
        return response.statusCode() + " " + response.body().strip();
    }

    static String withConnection(URI url) throws Exception {
        var connection = (HttpURLConnection) url.toURL().openConnection();
        if (AGENT != null) connection.setRequestProperty("User-Agent", AGENT);
        if (READ_TIMEOUT != null) connection.setReadTimeout(Integer.parseInt(READ_TIMEOUT) * 1000);
        return connection.getResponseCode() + " " + new String(connection.getInputStream().readAllBytes()).strip();
    }
}
