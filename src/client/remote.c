#include "client/remote.h"

#include <stdarg.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"
#include "cli/whither.h"
#include "client/progress.h"
#include "state/state.h"

#define ANSWER_MAX (64 * MIB)
#define CONNECT_WITHIN_S 15L
#define WAIT_MS 100

static CURLM *multi;

int remote_open_url(struct remote *remote, const struct invocation *invocation, const char *url,
                    struct error *err)
{
	const char *key = env_get(&invocation->env, "E2B_API_KEY");
	struct span rest = span_of(url);

	if (!span_take_prefix(&rest, "https://") && !span_take_prefix(&rest, "http://"))
		return error_set(err, -EINVAL,
		                 "a server's URL begins with https:// or http://; %s does not",
		                 url);
	if (!key || !*key || key[strcspn(key, "\r\n")])
		return error_set(err, -EINVAL, "put the API key for %s in E2B_API_KEY", url);
	if (!url_is_loopback(url) &&
	    strcmp(url, env_get(&invocation->env, "E2B_API_URL") ?: "") != 0 &&
	    is_first_key_here(invocation, key))
		return error_set(
			err, -EPERM,
			"E2B_API_KEY holds the key of this host's own server, which is not sent to "
			"%s; put that server's key there",
			url);
	*remote = (struct remote){ span_dup(span_head(span_of(url),
		                                      strlen(url) - span_ends_with(rest, "/"))),
		                   xstrdup(key) };
	return 0;
}

int remote_open_store(struct remote *remote, const struct invocation *invocation, const char *store,
                      const char *key, struct error *err)
{
	AUTO_FREE char *path = xformat("%s/" STORES "/%s", invocation->state, store);
	int fd = fd_open(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0);

	if (fd < 0)
		return error_sys(err, fd, "cannot open %s", path);
	/* A socket's path may have only 107 bytes. */
	*remote = (struct remote){ xstrdup("http://localhost"), xstrdup(key),
		                   xformat("/proc/self/fd/%d/" API_SOCKET, fd), fd };
	return 0;
}

int remote_open(struct remote *remote, const struct invocation *invocation, const char *server,
                struct error *err)
{
	const char *url = whither_find(invocation, server);
	AUTO_FREE char *whereabouts = NULL;
	char key[API_KEY_SIZE];

	if (url)
		return remote_open_url(remote, invocation, url, err);
	if (state_find_server(invocation->state, &whereabouts, key, err) == 0)
		return remote_open_store(remote, invocation, MAIN_STORE, key, err);
	if (err->code == -ENOENT)
		error_append(err, ", or name one with --server");
	return err->code;
}

void remote_done(struct remote *remote)
{
	if (remote->socket_path)
		fd_close(&remote->store_fd);
	free(remote->url);
	free(remote->key);
	free(remote->socket_path);
	free(remote->sandbox_id);
	free(remote->token);
	*remote = (struct remote){ 0 };
}

static long status_of(const struct transfer *transfer)
{
	long status = 0;

	curl_easy_getinfo(transfer->easy, CURLINFO_RESPONSE_CODE, &status);
	return status;
}

static size_t on_body(char *data, size_t one, size_t len, void *owner)
{
	struct transfer *transfer = owner;

	if (transfer->take && status_of(transfer) / 100 == 2)
		transfer->taking_failed = transfer->take(transfer, (struct span){ data, len });
	else if (buf_len(&transfer->answer) + len > ANSWER_MAX)
		transfer->taking_failed = -EFBIG;
	else
		buf_add(&transfer->answer, (struct span){ data, len });
	return transfer->taking_failed < 0 ? 0 : len;
}

static size_t on_header(char *data, size_t one, size_t len, void *owner)
{
	struct transfer *transfer = owner;
	struct span rest = { data, len }, name, value;

	if (span_take_until(&rest, ':', &name) && span_is_nocase(name, "X-Next-Token") &&
	    span_take_item(&rest, '\r', &value))
		free(TAKE(transfer->next_token, span_dup(span_trim(value))));
	return len;
}

void transfer_add_header(struct transfer *transfer, const char *format, ...)
{
	char line[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	line[strcspn(line, "\r\n")] = '\0';
	transfer->headers = curl_slist_append(transfer->headers, line);
}

static void add_credentials(struct transfer *transfer, enum destination_plane to)
{
	const struct remote *remote = transfer->remote;
	AUTO_BUF struct buf user = { 0 };

	if (to == TO_SERVER) {
		transfer_add_header(transfer, "X-API-Key: %s", remote->key);
		return;
	}
	transfer_add_header(transfer, "E2b-Sandbox-Id: %s", remote->sandbox_id);
	transfer_add_header(transfer, "X-Access-Token: %s", remote->token);
	if (remote->user) {
		AUTO_FREE char *pair = xformat("%s:", remote->user);

		text_add_base64(&user, span_of(pair));
		transfer_add_header(transfer, "Authorization: Basic %s", buf_string(&user));
	}
}

void transfer_init(struct transfer *transfer, const struct remote *remote,
                   enum destination_plane to, const char *method, const char *path)
{
	AUTO_FREE char *url = xformat("%s%s", remote->url, path);
	CURL *easy = curl_easy_init();

	if (!easy || (!multi && !(multi = curl_multi_init())))
		abort();
	*transfer = (struct transfer){ remote, easy };
	curl_easy_setopt(easy, CURLOPT_URL, url);
	curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, method);
	curl_easy_setopt(easy, CURLOPT_PRIVATE, transfer);
	curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, transfer->failure);
	curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
	curl_easy_setopt(easy, CURLOPT_WRITEDATA, transfer);
	curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
	curl_easy_setopt(easy, CURLOPT_HEADERDATA, transfer);
	curl_easy_setopt(easy, CURLOPT_USERAGENT, "hutch/" HUTCH_VERSION);
	curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, CONNECT_WITHIN_S);
	curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
	curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)(256 * KIB));
	curl_easy_setopt(easy, CURLOPT_UNIX_SOCKET_PATH, remote->socket_path);
	/* Or the key would go to the company's proxy. */
	if (url_is_loopback(remote->url))
		curl_easy_setopt(easy, CURLOPT_NOPROXY, "*");
	if (getenv("SSL_CERT_FILE"))
		curl_easy_setopt(easy, CURLOPT_CAINFO, getenv("SSL_CERT_FILE"));
	transfer_add_header(transfer, "Expect:");
	add_credentials(transfer, to);
}

void transfer_set_body(struct transfer *transfer, const char *type, struct span body)
{
	buf_add(&transfer->body, body);
	transfer_add_header(transfer, "Content-Type: %s", type);
	curl_easy_setopt(transfer->easy, CURLOPT_POSTFIELDS, buf_string(&transfer->body));
	curl_easy_setopt(transfer->easy, CURLOPT_POSTFIELDSIZE, (long)body.len);
}

void transfer_set_json(struct transfer *transfer, json_t *body)
{
	AUTO_BUF struct buf text = { 0 };

	json_add(&text, body);
	json_decref(body);
	transfer_set_body(transfer, "application/json", buf_span(&text));
}

void transfer_start(struct transfer *transfer)
{
	curl_easy_setopt(transfer->easy, CURLOPT_HTTPHEADER, transfer->headers);
	curl_multi_add_handle(multi, transfer->easy);
}

void transfers_wait(struct curl_waitfd *others, unsigned count)
{
	int left;

	curl_multi_poll(multi, others, count, WAIT_MS, NULL);
	curl_multi_perform(multi, &left);
	for (const CURLMsg *message; (message = curl_multi_info_read(multi, &left));) {
		char *owner;

		curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &owner);

		struct transfer *transfer = (void *)owner;
		transfer->result = message->data.result;
		transfer->is_over = true;
	}
	progress_tick();
}

int transfer_outcome(struct transfer *transfer, struct error *err)
{
	const struct remote *remote = transfer->remote;
	const char *where = remote->socket_path ? "the server" : remote->url;
	AUTO_JSON json_t *answer = NULL;
	long status = status_of(transfer);

	if (transfer->taking_failed < 0)
		return error_sys(err, transfer->taking_failed, "cannot take what %s sent", where);
	if (transfer->result != CURLE_OK && status < 400)
		return error_set(err, -EIO, "%s %s: %s%s", status ? "lost" : "cannot reach", where,
		                 *transfer->failure ? transfer->failure
		                                    : curl_easy_strerror(transfer->result),
		                 transfer->result == CURLE_PEER_FAILED_VERIFICATION
		                         ? "; SSL_CERT_FILE names a CA of your own"
		                 : status || remote->socket_path
		                         ? ""
		                         : "; that URL is from --server, or else E2B_API_URL");
	if (status / 100 == 2)
		return 0;
	answer = json_loads(buf_string(&transfer->answer), 0, NULL);

	const char *message = json_get_string(answer, "message");
	int code = status == 404   ? -ENOENT
	           : status == 409 ? -EEXIST
	           : status == 429 ? -EAGAIN
	           : status == 412 ? -EPIPE
	                           : -EINVAL;
	return message ? error_set(err, code, "%s", message)
	               : error_set(err, -EIO, "%s answered %ld; is it a hutch server?", where,
	                           status);
}

int transfer_run(struct transfer *transfer, struct error *err)
{
	transfer_start(transfer);
	while (!transfer->is_over)
		transfers_wait(NULL, 0);
	return transfer_outcome(transfer, err);
}

void transfer_done(struct transfer *transfer)
{
	if (!transfer->easy)
		return;
	curl_multi_remove_handle(multi, transfer->easy);
	curl_easy_cleanup(transfer->easy);
	curl_slist_free_all(transfer->headers);
	buf_done(&transfer->body);
	buf_done(&transfer->answer);
	free(transfer->next_token);
	*transfer = (struct transfer){ 0 };
}

void transfers_done(void)
{
	curl_multi_cleanup(TAKE_PTR(multi));
}

int remote_ask(const struct remote *remote, enum destination_plane to, const char *method,
               const char *path, json_t *body, json_t **out, struct error *err)
{
	AUTO_TRANSFER struct transfer transfer;

	transfer_init(&transfer, remote, to, method, path);
	if (body)
		transfer_set_json(&transfer, body);

	int r = transfer_run(&transfer, err);
	if (r == 0 && out &&
	    !(*out = json_loads(buf_string(&transfer.answer), JSON_ALLOW_NUL, NULL)))
		return error_set(err, -EBADMSG, "%s did not answer in JSON; is it a hutch server?",
		                 remote->url);
	return r;
}

char *url_with(const char *prefix, const char *text)
{
	AUTO_BUF struct buf url = { 0 };

	buf_add(&url, span_of(prefix));
	text_add_percent(&url, span_of(text), "");
	return span_dup(buf_span(&url));
}
