#include "gateway/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "gateway/authority.h"

static struct span extra_roots;
static SSL_CTX *guest_context, *host_context;

void tls_trust(struct span pem)
{
	extra_roots = pem;
}

SSL *tls_towards_guest(const struct destination *host)
{
	guest_context = guest_context ?: tls_context_new(TLS_server_method());

	SSL *tls = guest_context ? SSL_new(guest_context) : NULL;
	if (tls && authority_certify(tls, host)) {
		SSL_set_accept_state(tls);
		return tls;
	}
	SSL_free(tls);
	return NULL;
}

static void add_roots(X509_STORE *store, struct span pem)
{
	BIO *text = pem.len > 0 ? BIO_new_mem_buf(pem.data, (int)pem.len) : NULL;

	for (X509 *root; text && (root = PEM_read_bio_X509(text, NULL, NULL, NULL));
	     X509_free(root))
		X509_STORE_add_cert(store, root);
	BIO_free(text);
	ERR_clear_error();
}

static bool use_only(SSL *tls, const char *roots)
{
	X509_STORE *store = X509_STORE_new();

	if (store)
		add_roots(store, span_of(roots));
	return store && SSL_set0_verify_cert_store(tls, store) == 1;
}

static bool expect_host(SSL *tls, const struct destination *host)
{
	X509_VERIFY_PARAM *expected = SSL_get0_param(tls);

	X509_VERIFY_PARAM_set_hostflags(expected, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
	return *host->name.text
	               ? X509_VERIFY_PARAM_set1_host(expected, host->name.text, 0) == 1
	               : X509_VERIFY_PARAM_set1_ip_asc(expected, ip_format(&host->ip).text) == 1;
}

SSL *tls_towards_host(const struct destination *host, enum tls_check check, const char *only_roots)
{
	/* Loading the roots is slow, and most gateways never need them. */
	if (!host_context && (host_context = tls_context_new(TLS_client_method()))) {
		SSL_CTX_set_default_verify_paths(host_context);
		add_roots(SSL_CTX_get_cert_store(host_context), extra_roots);
	}
	SSL *tls = host_context ? SSL_new(host_context) : NULL;
	if (!tls || (*host->name.text && !SSL_set_tlsext_host_name(tls, host->name.text)) ||
	    (check == TLS_CHAIN_AND_NAME && !expect_host(tls, host)) ||
	    (only_roots && !use_only(tls, only_roots))) {
		SSL_free(tls);
		return NULL;
	}
	SSL_set_verify(tls, check == TLS_UNCHECKED ? SSL_VERIFY_NONE : SSL_VERIFY_PEER, NULL);
	SSL_set_connect_state(tls);
	return tls;
}
