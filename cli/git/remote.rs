//! Turns the URL of a remote into a web address.

const LONGEST: usize = 200;

/// With its path, and without credentials. Nothing for a folder.
pub fn address(url: &str) -> Option<(String, String)> {
    let (authority, path) = match url.split_once("://") {
        Some((_, rest)) => rest.split_once('/')?,
        None => url.split_once(':').filter(|(host, _)| !host.contains('/'))?,
    };
    let host = authority.rsplit('@').next()?;
    let host = if url.starts_with("http") { host } else { host.split(':').next()? };
    let path = path.split(['?', '#']).next()?.trim_matches('/').trim_end_matches(".git");
    let address = format!("https://{host}/{path}");
    let is_fit = !host.is_empty() && !path.is_empty() && !path.contains('@') && address.len() <= LONGEST;
    is_fit.then(|| (address, path.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_clone_gives_one_address_and_no_secret() {
        let urls = [
            "https://git.example/acme/shop",
            "https://ci:s3cret@git.example/acme/shop.git/",
            "git@git.example:acme/shop.git",
            "ssh://git@git.example:2222/acme/shop.git",
        ];
        for url in urls {
            assert_eq!(address(url), Some(("https://git.example/acme/shop".into(), "acme/shop".into())), "{url}");
        }
        for url in ["/srv/shop.git", "../a:b", "file:///srv/shop", "https://ci:a/b@git.example/shop"] {
            assert_eq!(address(url), None, "{url}");
        }
    }
}
