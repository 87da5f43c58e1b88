// Usage: FetchWithJars LIBRARY URL...
import java.util.concurrent.TimeUnit;
import okhttp3.OkHttpClient;
import okhttp3.Request;
import org.apache.http.client.config.RequestConfig;
import org.apache.http.client.methods.HttpGet;
import org.apache.http.impl.client.HttpClients;
import org.apache.http.util.EntityUtils;

class FetchWithJars {
    static final String AGENT = System.getenv("AGENT");
    static final String READ_TIMEOUT = System.getenv("READ_TIMEOUT");

    public static void main(String[] arguments) throws Exception {
        // OkHttp's threads would keep the process for minutes.
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        for (int n = 1; n < arguments.length; n++) {
            System.out.println(arguments[0].equals("OkHttp") ? withOkHttp(arguments[n]) : withApache(arguments[n]));
        }
        System.exit(0);
    }

    static String withOkHttp(String url) throws Exception {
        var client = new OkHttpClient.Builder();
        if (READ_TIMEOUT != null) client.readTimeout(Long.parseLong(READ_TIMEOUT), TimeUnit.SECONDS);
        var request = new Request.Builder().url(url);
        if (AGENT != null) request.header("User-Agent", AGENT);
        var response = client.build().newCall(request.build()).execute();
        return response.code() + " " + response.body().string().strip();
    }

    static String withApache(String url) throws Exception {
        var request = new HttpGet(url);
        if (AGENT != null) request.setHeader("User-Agent", AGENT);
        if (READ_TIMEOUT != null) {
            request.setConfig(RequestConfig.custom().setSocketTimeout(Integer.parseInt(READ_TIMEOUT) * 1000).build());
        }
        var response = HttpClients.createSystem().execute(request);
        return response.getStatusLine().getStatusCode() + " " + EntityUtils.toString(response.getEntity()).strip();
    }
}
