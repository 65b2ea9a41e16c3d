/*
 * A command in a sandbox for which this process stands in, as the job of the user's shell. Its
 * streams and signals are carried across. When it stops so do we, and when we go on so does it.
 */
#pragma once

#include "channel/channel.h"
#include "cli/run_result.h"
#include "cli/run_stdio.h"

struct run_job;

struct run_job_ops {
	/* The command is over, or could not start. The result says how. */
	void (*ended)(struct run_job *job);
	/* The user wants it over, whatever it thinks of that. */
	void (*insisted)(struct run_job *job);
	/* Before we stop, and afterwards. If the first fails, we do not stop. */
	int (*hold)(struct run_job *job, bool held);
};

struct run_job {
	const struct run_job_ops *ops;
	struct run_result *result;
	uint64_t deadline_ms; /* we are never stopped past this monotonic time; 0 for none */
	struct run_stdio stdio;

	struct channel *channel;
	struct stream *stream;
	uint64_t pid, last_signal_ms, told_to_stop_ms;
	int early_signal; /* it came before we knew the pid */
	int stop_signal;  /* with which the command has stopped */
	bool in_background, interrupted;
	uint64_t hold_failed_ms;
	struct timer look_again, stop_due;
};

/* What the owner must watch for, and give to run_job_signal() while the command runs. Ended by 0.
 */
extern const int run_job_signals[];

int run_job_init(struct run_job *job, const struct run_job_ops *ops, struct run_result *result,
                 struct error *err);
/* `fields` has the command, and gets what else a SPAWN needs. */
int run_job_spawn(struct run_job *job, struct channel *channel, struct buf *fields,
                  struct error *err);
void run_job_signal(struct run_job *job, int signal);
/* Sends a signal to the command's process group, and does nothing else about it. */
void run_job_forward(struct run_job *job, int signal);
/* We stand in for it no longer. Before the channel is freed, or while it is. */
void run_job_leave(struct run_job *job);
/*
 * Once the command is gone: gives the watched signals their effect back, and waits until all output
 * is delivered. `late_signal` is one that came as it was ending, or 0. The struct must last until
 * the process exits.
 */
void run_job_finish(struct run_job *job, int late_signal);
/*
 * Last of all. A shell leaves a loop or a script only if Ctrl-C has killed its child, so if it has
 * killed the command, and there is such a shell, this does not return.
 */
void run_job_share_interrupt(const struct run_job *job);

static inline bool signal_asks_to_end(int signal)
{
	return signal == SIGINT || signal == SIGTERM || signal == SIGHUP || signal == SIGQUIT;
}
