/* PID 1 of a guest's kernel; see init.h. */
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "init/init.h"

int main(int argc, char **argv)
{
	bool in_gvisor = argc > 1 && strcmp(argv[1], "gvisor") == 0;

	/* Linux passes on the words of its command line that it does not know. */
	if (getpid() != 1 || (!in_gvisor && !getenv("hutch_link"))) {
		log_line("hutch-init is started by hutch, inside a sandbox's own kernel");
		return 125;
	}
	init_run(in_gvisor ? &gvisor_platform : &microvm_platform);
}
