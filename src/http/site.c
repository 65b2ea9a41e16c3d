#include "http/site.h"

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "http/certificate.h"

/* Browsers and curl take every name beneath "localhost" to be loopback. */
#define LOCAL_DOMAIN "hutch.localhost"
#define DOMAIN_MAX 200

static bool is_domain(struct span name)
{
	AUTO_FREE char *text = span_dup(name);

	return name.len > 0 && name.len <= DOMAIN_MAX &&
	       strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789-.") == name.len &&
	       strspn(text, "0123456789.") < name.len && !strchr(".-", text[0]) &&
	       !span_ends_with(name, ".") && !strstr(text, "..");
}

static int choose_domain(struct site *site, const char *given, struct error *err)
{
	AUTO_FREE char *wildcard =
		site->certificate ? certificate_wildcard(site->certificate) : NULL;
	struct span digits = span_of(given ?: wildcard ?: LOCAL_DOMAIN), name = digits;
	bool has_port = span_take_until(&digits, ':', &name);
	uint64_t port = site->listener.port;

	if (!is_domain(name) ||
	    (has_port && (!span_to_u64(digits, &port) || port == 0 || port > UINT16_MAX)))
		return error_set(err, -EINVAL,
		                 "--domain must be NAME[:PORT] in lower case, such as "
		                 "sandboxes.example.com; '%s' is not",
		                 given ?: wildcard);
	/* A port that was named is that of a proxy in front, which may have TLS where we have none.
	 */
	bool is_usual = port == (site->certificate ? 443 : 80) || (has_port && port == 443);
	site->domain =
		is_usual ? span_dup(name) : xformat("%.*s:%u", SPAN_SHOWN(name), (unsigned)port);
	return 0;
}

static bool covers(const struct site *site, const char *authority)
{
	AUTO_FREE char *host = authority_host(authority);

	return certificate_covers(site->certificate, host);
}

static int choose_secure_url(struct site *site, const struct site_options *options,
                             struct error *err)
{
	AUTO_FREE char *local = xformat("localhost:%u", site->listener.port);
	AUTO_FREE char *api = xformat("api.%s", site->domain);
	AUTO_FREE char *a_port = xformat("80-any.%s", site->domain);
	AUTO_FREE char *name = authority_host(site->domain);
	/* Those that need no DNS come first. */
	const char *choices[] = { site->listener.authority,
		                  site->listener.takes_localhost ? local : NULL, api,
		                  site->domain };

	ARRAY_EACH(choice, choices) {
		if (!site->url && *choice && covers(site, *choice))
			site->url = xformat("https://%s", *choice);
	}
	if (!options->domain && !site->url)
		return error_set(
			err, -EINVAL,
			"the certificate in %s has no wildcard, and is not for %s; give its "
			"name with --domain",
			options->chain_path, site->listener.authority);
	if (options->domain && !covers(site, api) && !covers(site, site->domain))
		return error_set(
			err, -EINVAL,
			"the certificate in %s is not for --domain %s; it should name *.%s",
			options->chain_path, name, name);
	if (!covers(site, a_port))
		log_line("the certificate is not for *.%s, so clients will refuse it at the hosts "
		         "that getHost() gives",
		         name);
	return 0;
}

int site_open(struct site *site, const struct site_options *options, struct error *err)
{
	int r = 0;

	if (!options->chain_path != !options->key_path)
		return error_set(err, -EINVAL, "--tls-cert and --tls-key must be given together");
	if (options->chain_path)
		r = certificate_open(options->chain_path, options->key_path, &site->certificate,
		                     err);
	if (r < 0 || (r = listener_open(&site->listener, options->address, err)) < 0)
		return r;
	site->is_listening = true;
	if ((r = choose_domain(site, options->domain, err)) < 0)
		return r;
	if (site->certificate)
		return choose_secure_url(site, options, err);
	site->url = xformat("http://%s", site->listener.authority);
	return 0;
}

void site_serve(struct site *site, http_handler *handler, void *context)
{
	site->server = http_server_new(TAKE_FD(site->listener.fd), handler, context);
	if (site->listener.twin_fd >= 0)
		http_server_listen_also(site->server, TAKE_FD(site->listener.twin_fd));
	http_server_use_tls(site->server, site->certificate);
}

void site_done(struct site *site)
{
	http_server_free(site->server);
	if (site->is_listening) {
		fd_close(&site->listener.fd);
		fd_close(&site->listener.twin_fd);
	}
	certificate_free(site->certificate);
	free(site->domain);
	free(site->url);
	*site = (struct site){ 0 };
}
