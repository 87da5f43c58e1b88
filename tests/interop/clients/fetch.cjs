// Usage: fetch.cjs LIBRARY URL...
const headers = process.env.AGENT ? { "User-Agent": process.env.AGENT } : {};
const timeout = process.env.READ_TIMEOUT && process.env.READ_TIMEOUT * 1000;

// Node 20 reads no proxy variable by itself.
function agentFor(url) {
  const { HttpProxyAgent, HttpsProxyAgent } = require("hpagent");
  return new (url.startsWith("https:") ? HttpsProxyAgent : HttpProxyAgent)({ proxy: process.env.https_proxy });
}

const libraries = {
  http: (url) =>
    new Promise((resolve, reject) => {
      const request = require(url.split(":")[0]).get(url, { headers, agent: agentFor(url) }, async (response) =>
        resolve([response.statusCode, Buffer.concat(await response.toArray())]),
      );
      request.on("error", reject);
      if (timeout) request.setTimeout(timeout, () => request.destroy(new Error("timed out")));
    }),

  async fetch(url) {
    const dispatcher = new (require("undici").EnvHttpProxyAgent)({ headersTimeout: timeout });
    const response = await fetch(url, { headers, dispatcher });
    return [response.status, await response.text()];
  },

  async axios(url) {
    const response = await require("axios").get(url, { headers });
    return [response.status, response.data];
  },

  async got(url) {
    const { got } = await import("got");
    const agent = { [url.split(":")[0]]: agentFor(url) };
    const response = await got(url, { headers, agent, timeout: { socket: timeout } });
    return [response.statusCode, response.body];
  },
};

(async () => {
  for (const url of process.argv.slice(3)) {
    const [status, body] = await libraries[process.argv[2]](url);
    console.log(status, String(body).trim());
  }
})();
