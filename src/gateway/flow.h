/*
 * One connection of a guest's, and the one that is made for it. What is done with it is a step
 * function, which is run whenever either side stirs, and may put another in its place.
 */
#pragma once

#include "base/pump.h"
#include "gateway/guest.h"
#include "gateway/sniff.h"
#include "gateway/socks.h"
#include "http/side.h"

enum step {
	STEP_WAIT,
	STEP_AGAIN, /* something changed */
	STEP_DONE,
};

struct flow;
typedef enum step flow_step(struct flow *flow);

struct dial {
	enum {
		DIAL_UNSTARTED,
		DIAL_FINDING_HOST,
		DIAL_FINDING_SOCKS,
		DIAL_FINDING_PROXY,
		DIAL_CONNECTING,
		DIAL_ASKING_PROXY,
		DIAL_ASKING_SOCKS,
		DIAL_CONNECTED,
		DIAL_FAILED,
	} state;
	struct destination target;
	bool uses_socks; /* the client's proxy, which is then what is dialled, even through ours */
	struct socks *socks;
	const struct company_proxy *proxy;
	struct lookup_waiter waiter;
	struct lookup_result found;
	size_t tried;
	struct ip address;
	struct timer patience;
	int error;
};

struct flow {
	struct list link;
	struct guest *guest;
	struct destination to;
	struct verdict verdict;
	const char *granted_by; /* for a way that the operator opened without a rule */
	enum protocol protocol;
	bool has_one_request; /* a proxy's client might send its next for another host */
	struct side client, upstream;
	struct dial dial;
	struct pump to_host, to_guest;

	flow_step *step;
	void *state;
	void (*free_state)(struct flow *flow);
	struct timer wakeup, deadline;
	bool is_late; /* the deadline has passed */

	uint64_t started_ms;
	bool refused;
	char *outcome; /* why it was refused, or failed */
};

/* Takes over a connection that was accepted inside the sandbox. `to` is NULL unless it was told. */
void flow_start(struct guest *guest, int fd, const struct destination *to);
void flow_free(struct flow *flow);
/* After a change of rules. Unless it returns false, the flow no longer points into the old ones. */
bool flow_judge_again(struct flow *flow);
/* Ends it at once, as refused. */
void flow_cut(struct flow *flow, const char *reason);
/* Is something that the guest sent still on its way? */
bool flow_has_unsent(struct flow *flow);

/* For steps. */
/* Decides about `to`, perhaps noting a refusal, and returns the step that is due. */
flow_step *flow_judge(struct flow *flow);
void flow_wake(struct flow *flow);
void flow_on_upstream(struct side *side);
/* 0 lifts it. */
void flow_set_deadline(struct flow *flow, uint64_t ms);
enum step flow_become(struct flow *flow, flow_step *step);
/* How much more may be sent to the host, and counting what is. */
uint64_t flow_allowance(const struct flow *flow);
void flow_spend(struct flow *flow, uint64_t bytes);

/* In refusal.c. These record why, tell the guest as well as its protocol allows, and end the flow.
 */
void flow_note_refusal(struct flow *flow, const char *reason, bool flag_would_allow);
enum step flow_refuse(struct flow *flow, const char *format, ...) PRINTF(2);
enum step flow_refuse_for_cap(struct flow *flow);
enum step flow_fail(struct flow *flow, const char *format, ...) PRINTF(2);
/* For a flow whose outcome is set. */
enum step flow_break_off(struct flow *flow);
/* Delivers what waits for the guest, and then closes. */
flow_step step_finish;
/* Goes over to that, and does not wait long for the guest. */
enum step flow_wind_up(struct flow *flow);

/* The other steps. */
flow_step step_proxy, step_sniff, step_relay, step_http, step_postgres;

/* In relay.c. pump_run() between two plain sides whose buffers are empty, keeping their counts. */
int flow_splice(struct side *from, struct side *to, struct pump *pump, uint64_t *allowance);

/*
 * In dial.c. Connects `upstream` to `dial.target`, on vetted addresses only. 1 once that is done, 0
 * until then, and -1 when it has failed or been refused, with the outcome set.
 */
int dial_step(struct flow *flow);
void dial_done(struct dial *dial);
