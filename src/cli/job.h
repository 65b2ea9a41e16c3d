/*
 * A command in a sandbox for which this process stands in, as the job of the user's shell. Its
 * streams and signals are carried across. When it stops so do we, and when we go on so does it.
 */
#pragma once

#include "channel/channel.h"
#include "cli/run_result.h"
#include "cli/run_stdio.h"

struct job;

struct job_ops {
	/* The command is over, or could not start. The result says how. */
	void (*ended)(struct job *job);
	/* The user wants it over, whatever it thinks of that. */
	void (*insisted)(struct job *job);
	/* Before we stop, and afterwards. If the first fails, we do not stop. */
	int (*hold)(struct job *job, bool held);
};

struct job {
	const struct job_ops *ops;
	struct run_result *result;
	uint64_t deadline_ms; /* we are never stopped past this monotonic time; 0 for none */
	struct run_stdio stdio;

	struct channel *channel;
	struct stream *stream;
	uint64_t pid, last_signal_ms, told_to_stop_ms;
	int early_signal; /* it came before we knew the pid */
	int stop_signal;  /* with which the command has stopped */
	bool in_background;
	struct timer look_again, stop_due;
};

/* What the owner must watch for, and give to job_signal() while the command runs. Ended by 0. */
extern const int job_signals[];

int job_init(struct job *job, const struct job_ops *ops, struct run_result *result,
             struct error *err);
/* `fields` has the command, and gets what else a SPAWN needs. */
int job_spawn(struct job *job, struct channel *channel, struct buf *fields, struct error *err);
void job_signal(struct job *job, int signal);
/* Sends a signal to the command's process group, and does nothing else about it. */
void job_forward(struct job *job, int signal);
/* We stand in for it no longer. Before the channel is freed, or while it is. */
void job_leave(struct job *job);
/*
 * Once the command is gone: gives the watched signals their effect back, and waits until all output
 * is delivered. `late_signal` is one that came as it was ending, or 0. The struct must last until
 * the process exits.
 */
void job_finish(struct job *job, int late_signal);

static inline bool signal_asks_to_end(int signal)
{
	return signal == SIGINT || signal == SIGTERM || signal == SIGHUP || signal == SIGQUIT;
}
