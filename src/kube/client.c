#include "kube/client.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/loop.h"
#include "kube/wire.h"

#define AT_ONCE_MAX 32
#define PATIENCE_MS 10000
#define FIRST_PAUSE_MS 100
#define PAUSE_MAX_MS 2000
#define RETRY_AFTER_MAX_S 60

struct kube {
	struct kube_login login;
	struct kube_wires wires;
	char *namespace;
	struct list waiting, others;
	size_t under_way, count; /* both without watches */
	struct timer turn;
};

struct kube_call {
	struct list link;
	struct kube *kube;
	struct kube_request request; /* only what it does not borrow */
	const char *method, *type;
	char *target;
	struct buf body;
	struct kube_wire *wire;
	struct timer again, deadline;
	uint64_t ends_ms, pause_ms;
	bool is_watching, was_refused;
	struct error failure; /* of the last try */
};

json_t *kube_field(const json_t *object, const char *path)
{
	struct span rest = span_of(path), key;

	while (object && span_take_item(&rest, '.', &key)) {
		AUTO_FREE char *name = span_dup(key);

		object = json_object_get(object, name);
	}
	return (json_t *)object;
}

const char *kube_text(const json_t *object, const char *path)
{
	return json_string_value(kube_field(object, path)) ?: "";
}

static void on_turn(struct timer *timer);

static void let_go_of_wire(struct kube_call *call)
{
	if (!TAKE_PTR(call->wire) || call->request.event)
		return;
	call->kube->under_way--;
	timer_start(&call->kube->turn, 0, on_turn);
}

void kube_cancel(struct kube_call *call)
{
	if (!call)
		return;
	kube_wire_close(call->wire);
	let_go_of_wire(call);
	call->kube->count -= !call->request.event;
	list_remove(&call->link);
	timer_stop(&call->again);
	timer_stop(&call->deadline);
	buf_done(&call->body);
	free(call->target);
	free(call);
}

static void finish(struct kube_call *call, json_t *object, const struct error *failure)
{
	const struct kube_request request = call->request;
	const struct error err = failure ? *failure : (struct error){ 0 };

	kube_cancel(call);
	if (request.done)
		request.done(request.owner, failure ? NULL : object, failure ? &err : NULL);
	else if (failure && err.code != -ENOENT)
		log_line("%s", err.text);
}

static void on_deadline(struct timer *timer)
{
	struct kube_call *call = CONTAINER_OF(timer, struct kube_call, deadline);

	finish(call, NULL, &call->failure);
}

static void note_unavailable(struct kube_call *call, const char *why)
{
	error_format(&call->failure, KUBE_UNAVAILABLE, false,
	             "the Kubernetes API server at %s is unavailable: %.400s",
	             call->kube->login.authority, why);
}

static void enqueue(struct kube_call *call);

static void on_again(struct timer *timer)
{
	enqueue(CONTAINER_OF(timer, struct kube_call, again));
}

/* With some jitter, so that replicas which failed together do not come back together. */
static void try_again(struct kube_call *call, uint64_t least_ms)
{
	uint64_t pause_ms =
		MAX(least_ms, call->pause_ms) + clock_monotonic_us() % call->pause_ms / 2;

	call->pause_ms = MIN(2 * call->pause_ms, PAUSE_MAX_MS);
	if (clock_monotonic_ms() + pause_ms < call->ends_ms)
		timer_start(&call->again, pause_ms, on_again);
	else if (!call->request.event)
		finish(call, NULL, &call->failure);
	else
		timer_start(&call->deadline, pause_ms, on_deadline);
}

static int code_of(int status, json_t *answer)
{
	if (status == 409)
		return strcmp(kube_text(answer, "reason"), "AlreadyExists") == 0 ? -EEXIST
		                                                                 : KUBE_CONFLICT;
	return status == 404 ? -ENOENT : status == 410 ? KUBE_EXPIRED : -EIO;
}

static void take_refusal(struct kube_call *call, const struct http_request *head, json_t *answer)
{
	AUTO_FREE char *why = xformat("%d %.*s: %s", head->status, SPAN_SHOWN(head->reason),
	                              kube_text(answer, "message"));
	uint64_t after_s = 0;

	if (head->status == 429 || head->status >= 500) {
		span_to_u64(http_header(head, "Retry-After"), &after_s);
		note_unavailable(call, why);
		try_again(call, MIN(after_s, RETRY_AFTER_MAX_S) * 1000);
		return;
	}
	error_format(&call->failure, code_of(head->status, answer), false,
	             "the Kubernetes API server refused to %s %s: %s", call->method,
	             call->request.kind->plural, why);
	if (head->status == 401 && !TAKE(call->was_refused, true)) {
		kube_login_expire(&call->kube->login);
		kube_wires_drop_idle(&call->kube->wires);
		try_again(call, 0);
	} else {
		finish(call, NULL, &call->failure);
	}
}

static void on_ended(void *owner, const struct http_request *head, struct span body,
                     const struct error *err)
{
	struct kube_call *call = owner;
	AUTO_JSON json_t *answer = json_loadb(body.data ?: "", body.len, 0, NULL);

	let_go_of_wire(call);
	if (err || (!answer && head->status < 300))
		note_unavailable(call, err ? err->text : "its answer is not JSON");
	if (call->is_watching)
		finish(call, NULL, err && err->code != -ECANCELED ? &call->failure : NULL);
	else if (!err && head->status >= 300)
		take_refusal(call, head, answer);
	else if (err || !answer)
		try_again(call, 0);
	else
		finish(call, answer, NULL);
}

static bool on_body(void *owner, const struct http_request *head, struct buf *body)
{
	struct kube_call *call = owner;
	struct span rest = buf_span(body), line;

	if (!call->request.event || head->status != 200)
		return true;
	if (!TAKE(call->is_watching, true)) {
		note_unavailable(call, "it let a watch run past its end");
		timer_start(&call->deadline, call->request.watch_for_s * 1000 + PATIENCE_MS,
		            on_deadline);
	}
	while (span_take_until(&rest, '\n', &line)) {
		AUTO_JSON json_t *event = json_loadb(line.data, line.len, 0, NULL);

		if (!event || !call->request.event(call->request.owner, event))
			return false;
	}
	buf_consume(body, buf_len(body) - rest.len);
	return true;
}

static void transmit(struct kube_call *call)
{
	static const struct kube_wire_ops ops = { on_body, on_ended };
	struct kube *kube = call->kube;
	AUTO_BUF struct buf text = { 0 };

	kube_login_refresh(&kube->login);
	buf_format(&text,
	           "%s %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: hutch/" HUTCH_VERSION
	           "\r\nAccept: application/json\r\n",
	           call->method, call->target, kube->login.authority);
	if (kube->login.token)
		buf_format(&text, "Authorization: Bearer %s\r\n", kube->login.token);
	if (buf_len(&call->body) > 0)
		buf_format(&text, "Content-Type: %s\r\nContent-Length: %zu\r\n", call->type,
		           buf_len(&call->body));
	buf_add(&text, SPAN("\r\n"));
	buf_add(&text, buf_span(&call->body));
	kube->under_way += !call->request.event;
	call->wire = kube_wire_send(&kube->wires, buf_span(&text), &ops, call);
}

static void on_turn(struct timer *timer)
{
	struct kube *kube = CONTAINER_OF(timer, struct kube, turn);

	while (kube->under_way < AT_ONCE_MAX && !list_empty(&kube->waiting)) {
		struct list *link = list_shift(&kube->waiting);

		list_append(&kube->others, link);
		transmit(CONTAINER_OF(link, struct kube_call, link));
	}
}

static void enqueue(struct kube_call *call)
{
	struct kube *kube = call->kube;

	list_remove(&call->link);
	list_append(call->request.event ? &kube->others : &kube->waiting, &call->link);
	if (call->request.event)
		transmit(call);
	else
		timer_start(&kube->turn, 0, on_turn);
}

static char *target_of(const struct kube *kube, const struct kube_request *request,
                       const char *options)
{
	AUTO_BUF struct buf target = { 0 };

	buf_format(&target, "%s/%s/%s/namespaces/%s/%s", kube->login.prefix,
	           strchr(request->kind->version, '/') ? "apis" : "api", request->kind->version,
	           kube->namespace, request->kind->plural);
	if (request->name)
		buf_format(&target, "/%s", request->name);
	buf_format(&target, "?%s%s", options, request->query ?: "");
	if (request->event)
		buf_format(&target, "&watch=1&allowWatchBookmarks=true&timeoutSeconds=%" PRIu64,
		           request->watch_for_s);
	return span_dup(buf_span(&target));
}

/* Without it, a field that this cluster does not know is dropped with only a warning. */
#define STRICTLY "fieldManager=hutch&fieldValidation=Strict"

struct kube_call *kube_send(struct kube *kube, const struct kube_request *request)
{
	static const struct {
		const char *method, *type, *options;
	} verbs[] = {
		[KUBE_GET] = { "GET", NULL, "" },
		[KUBE_CREATE] = { "POST", "application/json", STRICTLY },
		[KUBE_MERGE] = { "PATCH", "application/merge-patch+json", STRICTLY },
		[KUBE_APPLY] = { "PATCH", "application/apply-patch+yaml", STRICTLY "&force=true" },
		[KUBE_DELETE] = { "DELETE", "application/json", "" },
	};
	struct kube_call *call = NEW(struct kube_call);
	uint64_t patience_ms = request->patience_ms ?: PATIENCE_MS;

	*call = (struct kube_call){ .kube = kube,
		                    .request = *request,
		                    .method = verbs[request->verb].method,
		                    .type = verbs[request->verb].type,
		                    .target =
		                            target_of(kube, request, verbs[request->verb].options),
		                    .ends_ms = clock_monotonic_ms() + patience_ms,
		                    .pause_ms = FIRST_PAUSE_MS };
	if (request->verb == KUBE_CREATE || request->verb == KUBE_APPLY) {
		json_object_set_new(request->body, "apiVersion",
		                    json_string(request->kind->version));
		json_object_set_new(request->body, "kind", json_string(request->kind->name));
	}
	if (request->body)
		json_add(&call->body, request->body);
	kube->count += !request->event;
	note_unavailable(call, "it did not answer in time");
	timer_start(&call->deadline, patience_ms, on_deadline);
	enqueue(call);
	return call;
}

struct answer {
	bool is_there;
	json_t *object;
	struct error *err;
};

static void on_answer(void *owner, json_t *object, const struct error *err)
{
	struct answer *answer = owner;

	answer->is_there = true;
	answer->object = json_incref(object);
	if (err)
		*answer->err = *err;
}

int kube_ask(struct kube *kube, struct kube_request request, json_t **out, struct error *err)
{
	struct answer answer = { .err = err };

	request.done = on_answer;
	request.owner = &answer;
	kube_send(kube, &request);
	while (!answer.is_there)
		loop_run_once();
	if (!answer.object)
		return err->code;
	if (out)
		*out = answer.object;
	else
		json_decref(answer.object);
	return 0;
}

void kube_settle(struct kube *kube)
{
	while (kube->count > 0)
		loop_run_once();
}

int kube_open(json_t *found, const char *namespace, struct kube **out, struct error *err)
{
	struct kube *kube = NEW(struct kube);

	list_init(&kube->waiting);
	list_init(&kube->others);
	kube->namespace = xstrdup(namespace ?: kube_text(found, "namespace"));

	int r = kube_login_init(&kube->login, found, err)
	                ?: kube_wires_init(&kube->wires, &kube->login, err);
	if (r == 0 &&
	    kube->namespace[strspn(kube->namespace, "abcdefghijklmnopqrstuvwxyz0123456789-")])
		r = error_set(err, -EINVAL, "'%s' is not the name of a namespace", kube->namespace);
	if (r < 0)
		kube_close(kube);
	else
		*out = kube;
	return r;
}

void kube_close(struct kube *kube)
{
	if (!kube)
		return;
	while (!list_empty(&kube->waiting))
		kube_cancel(CONTAINER_OF(list_shift(&kube->waiting), struct kube_call, link));
	while (!list_empty(&kube->others))
		kube_cancel(CONTAINER_OF(list_shift(&kube->others), struct kube_call, link));
	timer_stop(&kube->turn);
	kube_wires_done(&kube->wires);
	kube_login_done(&kube->login);
	free(kube->namespace);
	free(kube);
}
