//! The wording of refusals, in the form that `normalise` gives: lower case, with spaces for punctuation.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sense {
    /// Tells the reader that they are too fast, or must queue.
    TooFast,
    /// Names a rate limit, as a manual would too.
    RateTerm,
    /// Asks the reader to prove that they are a person with a browser.
    Prove,
    /// Names such a test, or heads a page that has one.
    ChallengeTerm,
    /// Tells the reader that they are blocked.
    Blocked,
    /// Says no, as a private page would too.
    DenialTerm,
    /// Labels the reference that a firewall gives for complaints.
    Reference,
    /// Asks for scripts or cookies, as an application's shell would too.
    EnableScripts,
}

use Sense::*;

/// Phrases are separated by `|`. Each sense has English first, then other languages.
pub const PHRASEBOOK: &[(Sense, &str)] = &[
    (
        TooFast,
        "you are being rate limited|you re being rate limited|you have been rate limited|you ve been rate limited|\
         you are rate limited|ip has been rate limited|you have made too many requests|you ve made too many requests|\
         you have sent too many requests|you ve sent too many requests|you are sending too many requests|\
         you re sending too many requests|you are making too many requests|you re making too many requests|\
         too many requests from your|too many requests from this|too many requests please|too many requests try again|\
         limit exceeded please try again|limit exceeded try again|you have exceeded the rate limit|\
         you have exceeded your rate limit|you have exceeded the request limit|you have exceeded the allowed number of|\
         you have exceeded the maximum number of requests|unusual traffic from your|unusual traffic from this|\
         unusual activity from your|unusual activity from this|suspicious traffic from your|excessive requests from your|\
         excessive traffic from your|high volume of requests from your|large number of requests from your|\
         detected unusual traffic|sending automated queries|you are going too fast|you re going too fast|\
         you are browsing too fast|you re browsing too fast|you are doing that too much|you re doing that too much|\
         requesting pages too quickly|requests too quickly|you are now in line|you are now in the queue|\
         you are in the waiting room|you are in a virtual queue|you have been placed in a queue|\
         due to heavy traffic please wait|due to high traffic please wait|due to high demand please wait|\
         zu viele anfragen von ihre|zu viele anfragen von ihrer|zu viele anfragen von ihrem|zu viele anfragen gesendet|\
         zu viele anfragen bitte|ungewöhnlichen datenverkehr|sie befinden sich in der warteschlange|\
         vous avez effectué trop de requêtes|vous avez envoyé trop de requêtes|trop de requêtes veuillez|\
         trafic exceptionnel sur votre|trafic inhabituel|vous êtes dans la file d attente|\
         realizado demasiadas solicitudes|enviado demasiadas solicitudes|demasiadas solicitudes por favor|\
         tráfico inusual|tráfego incomum|você fez muitas solicitações|traffico insolito|ongebruikelijk verkeer|\
         подозрительный трафик|слишком много запросов с вашего|с вашего ip адреса поступает|\
         访问过于频繁|请求过于频繁|操作过于频繁|访问太频繁|请求太频繁|访问频率过高|存在异常流量|訪問過於頻繁|請求過於頻繁|\
         アクセスが集中しており|アクセスが集中しています|通常と異なるトラフィック|비정상적인 트래픽",
    ),
    (
        RateTerm,
        "too many requests|rate limit exceeded|rate limit reached|rate limited|rate exceeded|request limit exceeded|\
         request limit reached|request was throttled|request throttled|too many connections from|please slow down|\
         virtual waiting room|\
         zu viele anfragen|zu viele zugriffe|trop de requêtes|trop de demandes|demasiadas solicitudes|\
         demasiadas peticiones|muitas solicitações|muitas requisições|troppe richieste|te veel verzoeken|\
         te veel aanvragen|zbyt wiele żądań|zbyt wiele zapytań|çok fazla istek|terlalu banyak permintaan|\
         quá nhiều yêu cầu|слишком много запросов|превышен лимит запросов|забагато запитів|طلبات كثيرة جدا|\
         请求过多|请求频繁|访问频繁|請求過多|リクエストが多すぎ|요청이 너무 많|너무 많은 요청",
    ),
    (
        Prove,
        "verify you are human|verify you are a human|verify that you are human|verify that you are a human|\
         verify you re human|verify you re a human|verify that you re human|verifying you are human|\
         confirm you are human|confirm you are a human|confirm that you are human|confirm that you are a human|\
         confirm you re human|confirm you re a human|confirm that you re human|prove you are human|prove you re human|\
         prove that you are human|prove you are a human|know you re human|you are not a robot|you re not a robot|\
         you are not a bot|you re not a bot|think you are a bot|think you were a bot|think that you are a bot|\
         you and not a robot|\
         checking your browser|verifying your browser|checking if the site connection is secure|\
         your request is being verified|complete the security check|complete the captcha to|solve the captcha to|\
         solve this captcha|enable java script and cookies to continue|enable javascript and cookies to continue|\
         please enable js and disable any ad blocker|performing security verification|\
         dass sie ein mensch sind|dass sie kein roboter sind|dass du kein roboter bist|ihr browser wird überprüft|\
         que vous êtes humain|que vous êtes un humain|vous n êtes pas un robot|vérification de votre navigateur|\
         que eres humano|que eres un ser humano|que usted es un ser humano|que no eres un robot|que no es un robot|\
         que você é humano|você não é um robô|che sei un essere umano|che non sei un robot|di non essere un robot|\
         dat u een mens bent|dat je geen robot bent|dat u geen robot bent|że nie jesteś robotem|że jesteś człowiekiem|\
         robot olmadığınızı|insan olduğunuzu|anda bukan robot|вы не робот|что вы человек|а не робот|\
         проверка вашего браузера|ви не робот|لست روبوت|请完成安全验证|请完成下方验证|完成验证后继续|请完成验证|需要您协助验证|确认您是真人|\
         正在检查您的浏览器|請完成安全驗證|ロボットではないこと|人間であることを確認|로봇이 아님을|사람인지 확인",
    ),
    (
        ChallengeTerm,
        "captcha|security check|human verification|bot verification|browser verification|bot check|robot check|\
         client challenge|challenge validation|are you a robot|are you not a robot|i m not a robot|\
         are you human|are you a human|robot or human|\
         just a moment|one more step|ddos protection|pardon our interruption|sicherheitsüberprüfung|\
         vérification de sécurité|verificación de seguridad|verificação de segurança|проверка браузера|\
         安全验证|人机验证|滑动验证|访问验证|安全驗證",
    ),
    (
        Blocked,
        "you have been blocked|you ve been blocked|you are blocked from|you have been temporarily blocked|\
         you have been banned from accessing|your ip has been blocked|your ip has been banned|your ip is blocked|\
         your ip is banned|your ip address has been blocked|your ip address has been banned|your ip address is blocked|\
         your ip address is banned|your ip address has been temporarily|your ip has been temporarily|\
         your request has been blocked|your request was blocked|this request has been blocked|this request was blocked|\
         the request is blocked|your access has been blocked|your access to this site has been limited|\
         access to this page has been denied|has been temporarily blocked due to|the requested url was rejected|\
         blocked by our security|blocked by the security rules|blocked for security reasons|\
         undeclared automated tool|banned your ip|banned your access|you are unable to visit the website|\
         ihre ip adresse wurde gesperrt|ihre ip adresse wurde blockiert|ihre anfrage wurde blockiert|sie wurden blockiert|\
         vous avez été bloqué|votre adresse ip a été bloquée|votre requête a été bloquée|ip ha sido bloqueada|\
         solicitud ha sido bloqueada|seu ip foi bloqueado|você foi bloqueado|indirizzo ip è stato bloccato|\
         ваш ip адрес заблокирован|ваш ip заблокирован|ваш запрос заблокирован|доступ с вашего ip|\
         您的访问被阻断|您的请求已被拦截|您的请求已中断|您的ip已被|访问被拦截|アクセスがブロックされました|접근이 차단되었습니다",
    ),
    (
        DenialTerm,
        "access denied|access forbidden|access blocked|access restricted|request blocked|request rejected|request denied|\
         request unsuccessful|web page blocked|zugriff verweigert|accès refusé|acceso denegado|acesso negado|\
         accesso negato|toegang geweigerd|доступ запрещен|доступ запрещён|доступ ограничен|访问被拒绝|拒绝访问|\
         アクセスが拒否|접근이 거부",
    ),
    (
        Reference,
        "reference|incident id|incident number|support id|ray id|event id|attack id|block id|your ip|client ip|\
         firewall|waf|cloudfront|cloud front|ihre ip|votre ip|votre adresse ip|su ip|seu ip|ваш ip|您的ip",
    ),
    (EnableScripts, "enable java script|enable javascript|turn java script on|enable cookies"),
];
