#include "http/pinned.h"

#include <openssl/pem.h>

#include "http/tls.h"

int pinned_make_key(struct buf *out, struct error *err)
{
	EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
	BIO *memory = BIO_new(BIO_s_mem());
	char *text = NULL;
	long len = key && memory && PEM_write_bio_PrivateKey(memory, key, NULL, NULL, 0, NULL, NULL)
	                   ? BIO_get_mem_data(memory, &text)
	                   : 0;

	buf_add(out, (struct span){ text, (size_t)len });
	BIO_free(memory);
	EVP_PKEY_free(key);
	return len > 0 ? 0 : error_set(err, -EIO, "cannot make a key");
}

static struct sha256_text fingerprint_of(const EVP_PKEY *key)
{
	unsigned char *bytes = NULL;
	int len = key ? i2d_PUBKEY(key, &bytes) : 0;
	struct sha256_text result = sha256_of((struct span){ (char *)bytes, (size_t)MAX(len, 0) });

	OPENSSL_free(bytes);
	return result;
}

/* In place of all of X.509's checks. The handshake proves that the peer holds this key. */
static int check_peer(X509_STORE_CTX *chain, void *unused)
{
	const SSL *tls = X509_STORE_CTX_get_ex_data(chain, SSL_get_ex_data_X509_STORE_CTX_idx());
	const struct sha256_text *wanted = SSL_get_app_data(tls);
	const EVP_PKEY *key = X509_get0_pubkey(X509_STORE_CTX_get0_cert(chain));

	if (key && strcmp(fingerprint_of(key).text, wanted->text) == 0)
		return 1;
	X509_STORE_CTX_set_error(chain, X509_V_ERR_CERT_REJECTED);
	return 0;
}

static bool use_key(SSL_CTX *context, EVP_PKEY *key)
{
	X509 *wrapper = X509_new();
	bool is_used = wrapper && X509_gmtime_adj(X509_getm_notBefore(wrapper), 0) &&
	               X509_gmtime_adj(X509_getm_notAfter(wrapper), 0) &&
	               X509_set_pubkey(wrapper, key) && X509_sign(wrapper, key, NULL) &&
	               SSL_CTX_use_cert_and_key(context, wrapper, key, NULL, 1) == 1;

	X509_free(wrapper);
	return is_used;
}

int pinned_init(struct pinned *pinned, struct span pem, struct error *err)
{
	BIO *reader = BIO_new_mem_buf(pem.data ?: "", (int)pem.len);
	EVP_PKEY *key = PEM_read_bio_PrivateKey(reader, NULL, NULL, (char[]){ "" });
	SSL_CTX *context = tls_context_new(TLS_method());
	bool is_ready = key && context && use_key(context, key);

	*pinned = (struct pinned){ context, fingerprint_of(key) };
	EVP_PKEY_free(key);
	BIO_free(reader);
	if (!is_ready)
		return error_set(err, -EBADMSG, "it is not an Ed25519 key in PEM");
	SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
	SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
	SSL_CTX_set_cert_verify_callback(context, check_peer, NULL);
	return 0;
}

void pinned_done(struct pinned *pinned)
{
	SSL_CTX_free(TAKE_PTR(pinned->context));
}

SSL *pinned_start(const struct pinned *pinned, const struct sha256_text *peer, bool accepts)
{
	SSL *tls = SSL_new(pinned->context);

	if (!tls || !SSL_set_app_data(tls, peer)) {
		SSL_free(tls);
		return NULL;
	}
	(accepts ? SSL_set_accept_state : SSL_set_connect_state)(tls);
	return tls;
}
