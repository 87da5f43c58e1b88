<?php
// Usage: fetch.php streams|curl URL...
$agent = getenv("AGENT");
foreach (array_slice($argv, 2) as $url) {
    if ($argv[1] == "curl") {
        $curl = curl_init($url);
        curl_setopt($curl, CURLOPT_RETURNTRANSFER, true);
        if ($agent) curl_setopt($curl, CURLOPT_USERAGENT, $agent);
        $body = curl_exec($curl);
        $status = curl_getinfo($curl, CURLINFO_RESPONSE_CODE);
    } else {
        // Streams read no proxy variable.
        $options = ["proxy" => str_replace("http://", "tcp://", getenv("http_proxy"))];
        $options["request_fulluri"] = str_starts_with($url, "http:");
        if ($agent) $options["user_agent"] = $agent;
        if (getenv("READ_TIMEOUT")) $options["timeout"] = (float) getenv("READ_TIMEOUT");
        $body = file_get_contents($url, false, stream_context_create(["http" => $options]));
        $status = explode(" ", $http_response_header[0])[1];
    }
    echo $status, " ", trim($body), "\n";
}
