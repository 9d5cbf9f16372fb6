//! The dashboard over TLS, with and without client certificates.

use crate::{
    cluster::{
        access::{TOKEN_FLAGS, TOKENS, with_certificates, with_tokens},
        harness::Cluster,
    },
    history::bare,
    python::environment,
};

/// Takes a port, an authority, a token and perhaps a certificate's name. It signs in, and prints the cookie and a page.
const VISIT: &str = "
import http.client, ssl, sys
port, authority, token, *own = sys.argv[1:]
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.load_verify_locations(authority)
for name in own: context.load_cert_chain(name + '.pem', name + '.key')
def ask(*request, **headers):
    connection = http.client.HTTPSConnection('127.0.0.1', int(port), context=context)
    connection.request(*request, headers=headers)
    return connection.getresponse()
cookie = ask('POST', '/sign-in', 'token=' + token).getheader('set-cookie')
print(cookie, ask('GET', '/jobs', Cookie=cookie.split(';')[0]).read().decode())
";

#[test]
fn only_the_right_certificates_get_a_page_and_the_cookie_stays_on_tls() {
    let Some(python) = environment("bare") else { return };
    let server = ["--tls-cert", "server.pem", "--tls-key", "server.key"];
    for mutual in [&[][..], &["--tls-client-ca", "client-ca.pem"]] {
        let project = ["server", "client", "stranger"].into_iter().fold(with_tokens(bare()), with_certificates);
        let cluster = Cluster::start(project, &[&TOKEN_FLAGS[..], &server, mutual].concat());
        let gets_in = |authority: &str, own: &[&str]| {
            let mut visit = cluster.project.command(python.to_str().unwrap());
            visit.args(["-c", VISIT, &cluster.http.port().to_string(), authority, TOKENS[2]]).args(own);
            let page = String::from_utf8(visit.output().unwrap().stdout).unwrap();
            page.contains("; Secure") && page.contains("No jobs yet")
        };
        assert!(gets_in("server-ca.pem", &["client"]) && !gets_in("stranger-ca.pem", &["client"]));
        assert_eq!([&[][..], &["stranger"]].map(|own| gets_in("server-ca.pem", own)), [mutual.is_empty(); 2]);
    }
}
