#include "kube/login.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <time.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/program.h"
#include "base/shell.h"
#include "base/text.h"
#include "http/tls.h"

#define PEM_MAX MIB
/* A projected token is replaced with a fifth of its life left, which is at least two minutes. */
#define REREAD_AFTER_MS 60000
#define TRY_AGAIN_AFTER_MS 5000
#define PLUGIN_WITHIN_MS 30000

struct credentials {
	struct buf token, chain, key;
	uint64_t good_for_ms;
};

static void credentials_done(struct credentials *credentials)
{
	buf_done(&credentials->token);
	buf_done(&credentials->chain);
	buf_done(&credentials->key);
}

/* A kubeconfig has NAME-data, in base64, or NAME, a path, or neither. */
static int read_pem(json_t *entry, const char *name, struct buf *out, struct error *err)
{
	AUTO_FREE char *inline_name = xformat("%s-data", name);
	const char *data = json_get_string(entry, inline_name),
		   *path = json_get_string(entry, name);
	int r = 0;

	if (data && !text_decode_base64(out, span_of(data)))
		return error_set(err, -EBADMSG, "the kubeconfig's %s is not base64", inline_name);
	if (!data && path)
		r = file_read(AT_FDCWD, path, out, PEM_MAX);
	return r < 0 ? error_sys(err, r, "cannot read the %s %s", name, path) : 0;
}

static BIO *reader_of(const struct buf *pem)
{
	return BIO_new_mem_buf(buf_span(pem).data ?: "", (int)buf_len(pem));
}

static int trust_roots(SSL_CTX *context, json_t *cluster, struct error *err)
{
	AUTO_BUF struct buf pem = { 0 };
	size_t count = 0;

	if (read_pem(cluster, "certificate-authority", &pem, err) < 0)
		return err->code;
	SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
	if (buf_len(&pem) == 0)
		return SSL_CTX_set_default_verify_paths(context) - 1;

	BIO *reader = reader_of(&pem);
	for (X509 *root; (root = PEM_read_bio_X509(reader, NULL, NULL, NULL)); X509_free(root))
		count += X509_STORE_add_cert(SSL_CTX_get_cert_store(context), root) == 1;
	BIO_free(reader);
	ERR_clear_error();
	return count > 0 ? 0
	                 : error_set(err, -EBADMSG,
	                             "the cluster's certificate-authority has no certificate");
}

static int use_certificate(SSL_CTX *context, const struct credentials *fresh, struct error *err)
{
	BIO *chain = reader_of(&fresh->chain), *secret = reader_of(&fresh->key);
	X509 *own = PEM_read_bio_X509(chain, NULL, NULL, NULL);
	EVP_PKEY *key = PEM_read_bio_PrivateKey(secret, NULL, NULL, (char[]){ "" });
	STACK_OF(X509) *issuers = sk_X509_new_null();

	for (X509 *issuer; (issuer = PEM_read_bio_X509(chain, NULL, NULL, NULL));)
		sk_X509_push(issuers, issuer);

	bool is_used = own && key && SSL_CTX_use_cert_and_key(context, own, key, issuers, 1) == 1;
	sk_X509_pop_free(issuers, X509_free);
	EVP_PKEY_free(key);
	X509_free(own);
	BIO_free(secret);
	BIO_free(chain);
	ERR_clear_error();
	return is_used ? 0
	               : error_set(err, -EBADMSG,
	                           "the client certificate and its key are not a pair in PEM");
}

static void add_word(struct buf *command, const char *text)
{
	AUTO_FREE char *word = shell_word(text ?: "");

	buf_format(command, " %s", word);
}

static void add_variable(struct buf *command, const char *name, const char *value)
{
	AUTO_FREE char *assignment = xformat("%s=%s", name ?: "", value ?: "");

	add_word(command, assignment);
}

static void write_command(struct buf *command, json_t *plugin)
{
	AUTO_JSON json_t *about = json_pack("{s:O?, s:s, s:{s:b}}", "apiVersion",
	                                    json_object_get(plugin, "apiVersion"), "kind",
	                                    "ExecCredential", "spec", "interactive", false);
	AUTO_BUF struct buf text = { 0 };
	json_t *item;
	size_t i;

	json_add(&text, about);
	buf_add(command, SPAN("exec env"));
	add_variable(command, "KUBERNETES_EXEC_INFO", buf_string(&text));
	json_array_foreach(json_object_get(plugin, "env"), i, item)
		add_variable(command, json_get_string(item, "name"),
		             json_get_string(item, "value"));
	add_word(command, json_get_string(plugin, "command"));
	json_array_foreach(json_object_get(plugin, "args"), i, item) {
		AUTO_FREE char *number = json_dumps(item, JSON_ENCODE_ANY);

		add_word(command, json_string_value(item) ?: number);
	}
}

static uint64_t time_left_ms(const char *timestamp)
{
	struct tm parts = { 0 };

	if (!timestamp || !strptime(timestamp, "%Y-%m-%dT%H:%M:%S", &parts))
		return UNLIMITED;

	uint64_t ends_ms = (uint64_t)MAX(timegm(&parts), 0) * 1000, now_ms = clock_unix_ms();
	return (ends_ms - MIN(ends_ms, now_ms)) / 10 * 9;
}

static int ask_plugin(json_t *plugin, struct credentials *out, struct error *err)
{
	AUTO_BUF struct buf command = { 0 }, said = { 0 };
	AUTO_JSON json_t *answer = NULL;

	write_command(&command, plugin);
	if (program_capture(buf_string(&command), PLUGIN_WITHIN_MS, &said, PEM_MAX) != 0 ||
	    json_parse_object(buf_span(&said), 0, &answer, err) < 0)
		return error_set(err, -EACCES,
		                 "the kubeconfig's credential plugin, %s, gave no credential; see "
		                 "whether kubectl can log in",
		                 json_get_string(plugin, "command") ?: "");

	json_t *status = json_object_get(answer, "status");
	buf_add(&out->token, json_span(json_object_get(status, "token")));
	buf_add(&out->chain, json_span(json_object_get(status, "clientCertificateData")));
	buf_add(&out->key, json_span(json_object_get(status, "clientKeyData")));
	out->good_for_ms = time_left_ms(json_get_string(status, "expirationTimestamp"));
	return 0;
}

static int gather(json_t *user, struct credentials *out, struct error *err)
{
	const char *path = json_get_string(user, "tokenFile");
	int r = path ? file_read(AT_FDCWD, path, &out->token, PEM_MAX) : 0;

	if (r < 0)
		return error_sys(err, r, "cannot read the token in %s", path);
	if (json_is_object(json_object_get(user, "exec")))
		return ask_plugin(json_object_get(user, "exec"), out, err);
	if (!path)
		buf_add(&out->token, json_span(json_object_get(user, "token")));
	out->good_for_ms = REREAD_AFTER_MS;
	return read_pem(user, "client-certificate", &out->chain, err)
	               ?: read_pem(user, "client-key", &out->key, err);
}

static int renew(struct kube_login *login, struct error *err)
{
	CLEANUP(credentials_done) struct credentials fresh = { 0 };
	int r = gather(json_object_get(login->found, "user"), &fresh, err);

	login->stale_at_ms = clock_monotonic_ms() + TRY_AGAIN_AFTER_MS;
	if (r == 0 && buf_len(&fresh.chain) > 0)
		r = use_certificate(login->context, &fresh, err);
	if (r < 0)
		return r;

	const char *token = buf_string(&fresh.token);
	struct span line = span_head(span_of(token), strcspn(token, "\r\n"));
	free(TAKE(login->token, line.len > 0 ? span_dup(span_trim(line)) : NULL));
	login->stale_at_ms = fresh.good_for_ms == UNLIMITED
	                             ? UNLIMITED
	                             : clock_monotonic_ms() + MAX(fresh.good_for_ms, 1000);
	return 0;
}

void kube_login_refresh(struct kube_login *login)
{
	struct error err;

	if (clock_monotonic_ms() >= login->stale_at_ms && renew(login, &err) < 0)
		log_line("%s", err.text);
}

void kube_login_expire(struct kube_login *login)
{
	login->stale_at_ms = 0;
}

static int refuse_unsupported(json_t *found, struct error *err)
{
	static const struct {
		const char *part, *key, *cure;
	} refused[] = {
		{ "cluster", "insecure-skip-tls-verify", "give its certificate-authority" },
		{ "cluster", "proxy-url", "run hutch where it reaches the cluster directly" },
		{ "user", "auth-provider", "use a credential plugin (`exec`)" },
		{ "user", "username", "use a token or a client certificate" },
		{ "user", "as", "use that user's own credentials" },
	};

	ARRAY_EACH(item, refused) {
		json_t *value = json_object_get(json_object_get(found, item->part), item->key);

		if (value && !json_is_false(value) && !json_is_null(value))
			return error_set(err, -ENOTSUP, "hutch does not take a kubeconfig's %s; %s",
			                 item->key, item->cure);
	}
	return 0;
}

static int read_url(struct kube_login *login, const char *url, struct error *err)
{
	struct span rest = span_of(url), host;

	if (!span_take_prefix(&rest, "https://") || rest.len == 0)
		return error_set(err, -EINVAL,
		                 "the cluster's server, '%s', must be an https:// URL", url);

	struct span port = span_head(rest, span_find(rest, SPAN("/")));
	struct span prefix = span_after(rest, port.len);
	login->authority = span_dup(port);
	login->prefix = span_dup(span_head(prefix, prefix.len - span_ends_with(prefix, "/")));
	span_take_item(&port, span_take_prefix(&port, "[") ? ']' : ':', &host);
	span_take_prefix(&port, ":");
	login->host = span_dup(host);
	login->port = span_dup(port.len > 0 ? port : SPAN("443"));
	return 0;
}

int kube_login_init(struct kube_login *login, json_t *found, struct error *err)
{
	json_t *cluster = json_object_get(found, "cluster");

	*login = (struct kube_login){ json_incref(found),
		                      .context = tls_context_new(TLS_client_method()) };
	if (!login->context)
		return error_set(err, -ENOMEM, "cannot start TLS");
	return refuse_unsupported(found, err)
	               ?: read_url(login, json_get_string(cluster, "server") ?: "", err)
	               ?: trust_roots(login->context, cluster, err)
	               ?: renew(login, err);
}

void kube_login_done(struct kube_login *login)
{
	json_decref(login->found);
	SSL_CTX_free(login->context);
	free(login->host);
	free(login->port);
	free(login->authority);
	free(login->prefix);
	free(login->token);
}

SSL *kube_login_start_tls(const struct kube_login *login)
{
	const char *name =
		json_get_string(json_object_get(login->found, "cluster"), "tls-server-name")
			?: login->host;
	SSL *tls = SSL_new(login->context);

	if (!tls)
		return NULL;
	if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), name) != 1 &&
	    (SSL_set1_host(tls, name) != 1 || SSL_set_tlsext_host_name(tls, name) != 1)) {
		SSL_free(tls);
		return NULL;
	}
	tls_offer_http(tls);
	SSL_set_connect_state(tls);
	return tls;
}
