#include "api/e2b/replay.h"

#include "base/alloc.h"
#include "base/sha256.h"

#define KEY_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define KEY_MAX 255
#define KEPT_MS (24ULL * 3600 * 1000)
#define KEPT_FOR_TENANT 4096

struct replay {
	struct list link;
	const struct tenant *tenant;
	char *key;
	struct sha256_text request; /* not the body itself, which may hold a secret */
	uint64_t made_ms;
	int status; /* 0 while it is under way */
	struct buf answer;
};

/* The oldest first. */
static struct list replays = LIST_INIT(replays);

void replay_forget(struct replay *replay)
{
	if (!replay)
		return;
	list_remove(&replay->link);
	buf_done(&replay->answer);
	free(replay->key);
	free(replay);
}

void replay_forget_all(void)
{
	LIST_EACH(link, &replays)
		replay_forget(CONTAINER_OF(link, struct replay, link));
}

void replay_record(struct replay *replay, int status, struct span body)
{
	/* These say that nothing was done, and the SDKs try again under the same key. */
	if (status == 429 || status == 503) {
		replay_forget(replay);
	} else if (replay) {
		replay->status = status;
		buf_add(&replay->answer, body);
	}
}

/* On the way, it drops what is too old, and makes room for one more of the tenant's. */
static struct replay *find(const struct tenant *tenant, const char *key)
{
	uint64_t now_ms = clock_monotonic_ms();
	struct replay *oldest = NULL;
	size_t count = 0;

	LIST_EACH(link, &replays) {
		struct replay *replay = CONTAINER_OF(link, struct replay, link);

		if (replay->status && now_ms - replay->made_ms > KEPT_MS) {
			replay_forget(replay);
		} else if (replay->tenant == tenant) {
			if (strcmp(replay->key, key) == 0)
				return replay;
			oldest = oldest ?: replay->status ? replay : NULL;
			count++;
		}
	}
	if (count >= KEPT_FOR_TENANT)
		replay_forget(oldest);
	return NULL;
}

static struct sha256_text digest_request(const struct http_request *request, const json_t *body)
{
	AUTO_FREE char *fields = json_dumps(body, JSON_COMPACT | JSON_SORT_KEYS);
	AUTO_BUF struct buf all = { 0 };

	buf_format(&all, "%s ", request->method);
	buf_add(&all, request->target);
	buf_format(&all, " %s", fields ?: "");
	return sha256_of(buf_span(&all));
}

static void refuse(struct e2b_job *job, const char *code, const char *message)
{
	job_reply(
		job, 409,
		json_pack("{s:i, s:s, s:s}", "code", 409, "error_code", code, "message", message));
}

static void answer_again(struct e2b_job *job, const struct replay *first,
                         const struct sha256_text *request)
{
	if (strcmp(first->request.text, request->text) != 0) {
		refuse(job, "idempotency_request_mismatch",
		       "this Idempotency-Key was used for a different request; choose another");
	} else if (!first->status) {
		http_add_header(job->exchange, "Should-Retry", "true");
		http_add_header(job->exchange, "Retry-After", "1");
		refuse(job, "idempotency_in_progress",
		       "the first request with this Idempotency-Key is still under way");
	} else {
		job_reply_text(job, first->status, buf_span(&first->answer));
	}
}

bool replay_begin(struct e2b_job *job, const json_t *body)
{
	const struct http_request *request = http_request(job->exchange);
	struct span given = http_header(request, "Idempotency-Key");

	if (!given.data)
		return true;
	AUTO_FREE char *key = span_dup(given);
	if (given.len == 0 || given.len > KEY_MAX || strspn(key, KEY_CHARACTERS) != given.len) {
		job_fail(job, 400,
		         "an Idempotency-Key is 1 to 255 lower-case letters, digits and -");
		return false;
	}
	const struct sha256_text digest = digest_request(request, body);
	const struct tenant *tenant = fleet_tenant(job->fleet);
	const struct replay *first = find(tenant, key);
	if (first) {
		answer_again(job, first, &digest);
		return false;
	}
	job->replay = NEW(struct replay);
	*job->replay = (struct replay){ .tenant = tenant,
		                        .key = TAKE_PTR(key),
		                        .request = digest,
		                        .made_ms = clock_monotonic_ms() };
	list_append(&replays, &job->replay->link);
	return true;
}
