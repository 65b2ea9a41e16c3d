#include "gateway/authority.h"

#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <time.h>

#include "base/alloc.h"

#define DAY_S 86400L
#define AUTHORITY_DAYS 3650
#define LEAF_DAYS 30
#define LEAVES_KEPT 256

struct extension {
	int nid;
	const char *value;
};

static EVP_PKEY *authority_key, *leaf_key;
static X509 *authority;
static struct leaf {
	X509 *certificate;
	struct destination host;
	time_t made;
} leaves[LEAVES_KEPT];
static size_t leaves_made;

static bool fill_in(X509 *certificate, const char *name, EVP_PKEY *key, int days)
{
	X509_NAME *subject = X509_get_subject_name(certificate);
	uint64_t serial;

	return RAND_bytes((unsigned char *)&serial, sizeof(serial)) == 1 &&
	       X509_set_version(certificate, X509_VERSION_3) &&
	       ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial >> 1 | 1) &&
	       X509_gmtime_adj(X509_getm_notBefore(certificate), -DAY_S) &&
	       X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, NULL) &&
	       X509_NAME_add_entry_by_txt(subject, "CN", MBSTRING_ASC, (const unsigned char *)name,
	                                  -1, -1, 0) &&
	       X509_set_issuer_name(certificate,
	                            authority ? X509_get_subject_name(authority) : subject) &&
	       X509_set_pubkey(certificate, key);
}

/* Python's strict mode, among others, wants key identifiers and critical constraints. */
static X509 *issue(const char *name, EVP_PKEY *key, int days, const struct extension *extensions)
{
	X509 *certificate = X509_new();
	bool made = certificate && key && fill_in(certificate, name, key, days);
	X509V3_CTX context = { 0 };

	X509V3_set_ctx(&context, authority ?: certificate, certificate, NULL, NULL, 0);
	for (; made && extensions->value; extensions++) {
		X509_EXTENSION *extension =
			X509V3_EXT_conf_nid(NULL, &context, extensions->nid, extensions->value);

		made = extension && X509_add_ext(certificate, extension, -1);
		X509_EXTENSION_free(extension);
	}
	if (made && X509_sign(certificate, authority_key, EVP_sha256()))
		return certificate;
	X509_free(certificate);
	return NULL;
}

int authority_init(const char *saved, struct error *err)
{
	static const struct extension extensions[] = {
		{ NID_basic_constraints, "critical,CA:TRUE,pathlen:0" },
		{ NID_key_usage, "critical,keyCertSign,cRLSign" },
		{ NID_subject_key_identifier, "hash" },
		{ NID_authority_key_identifier, "keyid:always" },
		{ 0 },
	};

	if (saved) {
		BIO *text = BIO_new_mem_buf(saved, -1);

		authority_key = PEM_read_bio_PrivateKey(text, NULL, NULL, NULL);
		authority = PEM_read_bio_X509(text, NULL, NULL, NULL);
		BIO_free(text);
	} else {
		authority_key = EVP_EC_gen("P-256");
		authority = issue("hutch gateway", authority_key, AUTHORITY_DAYS, extensions);
	}
	return authority && authority_key
	               ? 0
	               : error_set(err, -EIO, "cannot make a certificate authority");
}

static void add_written(struct buf *out, BIO *memory)
{
	char *data = NULL;
	long len = BIO_get_mem_data(memory, &data);

	buf_add(out, (struct span){ data, (size_t)len });
	BIO_reset(memory);
}

void authority_save(struct buf *with_key, struct buf *certificate)
{
	BIO *memory = BIO_new(BIO_s_mem());

	PEM_write_bio_X509(memory, authority);
	add_written(certificate, memory);
	PEM_write_bio_PrivateKey(memory, authority_key, NULL, NULL, 0, NULL, NULL);
	add_written(with_key, memory);
	buf_add(with_key, buf_span(certificate));
	BIO_free(memory);
}

static X509 *leaf_for(const struct destination *host)
{
	time_t now = time(NULL);

	ARRAY_EACH(leaf, leaves) {
		if (leaf->certificate && destination_same_host(&leaf->host, host) &&
		    labs(now - leaf->made) < DAY_S)
			return leaf->certificate;
	}
	AUTO_FREE char *name =
		xformat("%s:%s", *host->name.text ? "DNS" : "IP", destination_host(host).text);
	const struct extension extensions[] = {
		{ NID_basic_constraints, "critical,CA:FALSE" },
		{ NID_key_usage, "critical,digitalSignature" },
		{ NID_ext_key_usage, "serverAuth" },
		{ NID_subject_alt_name, name },
		{ NID_subject_key_identifier, "hash" },
		{ NID_authority_key_identifier, "keyid:always" },
		{ 0 },
	};
	struct leaf *leaf = &leaves[leaves_made++ % LEAVES_KEPT];

	if (!leaf_key)
		leaf_key = EVP_EC_gen("P-256");
	X509_free(leaf->certificate);
	*leaf = (struct leaf){ issue("hutch gateway host", leaf_key, LEAF_DAYS, extensions), *host,
		               now };
	return leaf->certificate;
}

bool authority_certify(SSL *tls, const struct destination *host)
{
	X509 *leaf = authority ? leaf_for(host) : NULL;

	return leaf && SSL_use_cert_and_key(tls, leaf, leaf_key, NULL, 1) == 1;
}
