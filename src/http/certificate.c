#include "http/certificate.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "http/tls.h"

#define LOOK_EVERY_MS 1000

struct certificate {
	char *chain_path, *key_path;
	SSL_CTX *context;
	char *stamp; /* of the files, when they were last read */
	uint64_t looked_ms;
};

static char *stamp_files(const struct certificate *certificate)
{
	const char *paths[] = { certificate->chain_path, certificate->key_path };
	AUTO_BUF struct buf stamp = { 0 };
	struct stat info;

	ARRAY_EACH(path, paths) {
		if (stat(*path, &info) == 0)
			buf_format(&stamp, "%ju %jd %jd.%ld;", (uintmax_t)info.st_ino,
			           (intmax_t)info.st_size, (intmax_t)info.st_ctim.tv_sec,
			           info.st_ctim.tv_nsec);
	}
	return span_dup(buf_span(&stamp));
}

/* OpenSSL would ask on the terminal. */
static int refuse_password(char *out, int size, int writing, void *unused)
{
	return -1;
}

/* OpenSSL would wait on a FIFO, and has no clear words for a file that it cannot open. */
static int check_file(const char *flag, const char *path, struct error *err)
{
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, path, O_RDONLY | O_NONBLOCK, 0);
	struct stat info;

	if (fd < 0)
		return error_sys(err, fd, "%s: cannot read %s", flag, path);
	if (fstat(fd, &info) < 0 || !S_ISREG(info.st_mode))
		return error_set(err, -EINVAL, "%s: %s is not a regular file", flag, path);
	return 0;
}

static int fill(SSL_CTX *context, const char *chain, const char *key, struct error *err)
{
	int r = check_file("--tls-cert", chain, err) ?: check_file("--tls-key", key, err);

	if (r < 0)
		return r;
	SSL_CTX_set_default_passwd_cb(context, refuse_password);
	/* In this order, a key that does not match is told apart from one that cannot be read. */
	if (SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM) != 1)
		return error_set(err, -EINVAL,
		                 "--tls-key: %s must hold a private key in PEM, with no password",
		                 key);
	ERR_clear_error();
	if (SSL_CTX_use_certificate_chain_file(context, chain) != 1)
		return error_set(err, -EINVAL, "--tls-cert: %s must hold certificates in PEM (%s)",
		                 chain, ERR_reason_error_string(ERR_peek_error()) ?: "it does not");
	if (SSL_CTX_check_private_key(context) != 1)
		return error_set(err, -EINVAL,
		                 "the key in %s is not that of the first certificate in %s", key,
		                 chain);
	return 0;
}

static int load(struct certificate *certificate, struct error *err)
{
	SSL_CTX *context = tls_context_new(TLS_server_method());
	int r = context ? fill(context, certificate->chain_path, certificate->key_path, err)
	                : error_set(err, -ENOMEM, "cannot start TLS");

	ERR_clear_error();
	/* Open connections keep the old one alive. */
	SSL_CTX_free(r < 0 ? context : TAKE(certificate->context, context));
	/* Refusing to start would also cut the running sandboxes off from their network. */
	if (r == 0 &&
	    X509_cmp_current_time(X509_get0_notAfter(SSL_CTX_get0_certificate(context))) < 0)
		log_line("the certificate in %s has expired; clients will refuse it until it is "
		         "replaced",
		         certificate->chain_path);
	return r;
}

int certificate_open(const char *chain_path, const char *key_path, struct certificate **out,
                     struct error *err)
{
	struct certificate *certificate = NEW(struct certificate);

	certificate->chain_path = xstrdup(chain_path);
	certificate->key_path = xstrdup(key_path);
	certificate->stamp = stamp_files(certificate);

	int r = load(certificate, err);
	if (r < 0)
		certificate_free(certificate);
	else
		*out = certificate;
	return r;
}

void certificate_free(struct certificate *certificate)
{
	if (!certificate)
		return;
	SSL_CTX_free(certificate->context);
	free(certificate->chain_path);
	free(certificate->key_path);
	free(certificate->stamp);
	free(certificate);
}

/* A pair that is half replaced fails, and is tried again when the other half comes. */
static void renew(struct certificate *certificate)
{
	AUTO_FREE char *former = TAKE(certificate->stamp, stamp_files(certificate));
	struct error err;

	certificate->looked_ms = clock_monotonic_ms();
	if (strcmp(former, certificate->stamp) == 0)
		return;
	if (load(certificate, &err) < 0)
		log_line("keeping the certificate that is in use: %s", err.text);
	else
		log_line("now using the new certificate in %s", certificate->chain_path);
}

SSL *certificate_accept(struct certificate *certificate)
{
	if (clock_monotonic_ms() - certificate->looked_ms >= LOOK_EVERY_MS)
		renew(certificate);

	SSL *tls = SSL_new(certificate->context);
	if (tls)
		SSL_set_accept_state(tls);
	return tls;
}

bool certificate_covers(const struct certificate *certificate, const char *host)
{
	X509 *own = SSL_CTX_get0_certificate(certificate->context);
	int r = X509_check_ip_asc(own, host, 0);

	/* It is not an address. */
	if (r == -2)
		r = X509_check_host(own, host, 0, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, NULL);
	return r == 1;
}

char *certificate_wildcard(const struct certificate *certificate)
{
	GENERAL_NAMES *names = X509_get_ext_d2i(SSL_CTX_get0_certificate(certificate->context),
	                                        NID_subject_alt_name, NULL, NULL);
	char *found = NULL;

	for (int i = 0; !found && i < sk_GENERAL_NAME_num(names); i++) {
		const GENERAL_NAME *name = sk_GENERAL_NAME_value(names, i);

		if (name->type != GEN_DNS)
			continue;
		struct span text = { (const char *)ASN1_STRING_get0_data(name->d.dNSName),
			             (size_t)ASN1_STRING_length(name->d.dNSName) };
		if (span_take_prefix(&text, "*."))
			found = span_dup(text);
	}
	GENERAL_NAMES_free(names);
	return found;
}
