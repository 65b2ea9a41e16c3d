#include "driver/guest_kernel.h"

#include <time.h>

#include "base/alloc.h"

/* A panic ends the VMM at once. There is no PCI, keyboard or second serial port to look for. */
#define COMMON                                                                                     \
	"console=ttyS0 quiet panic=-1 pci=off 8250.nr_uarts=1 i8042.noaux i8042.nomux "            \
	"i8042.nopnp i8042.dumbkbd cryptomgr.notests no_timer_check random.trust_cpu=on"

struct tick {
	uint64_t cycles, ns;
};

static uint64_t read_cycles(void)
{
#ifdef __x86_64__
	return __builtin_ia32_rdtsc();
#else
	return 0;
#endif
}

/* The best of a few tries, since we may be preempted between the two clocks. */
static struct tick read_both_clocks(void)
{
	uint64_t least = UINT64_MAX;
	struct tick best = { 0 };

	for (int i = 0; i < 16; i++) {
		uint64_t before = read_cycles();
		struct timespec now;

		clock_gettime(CLOCK_MONOTONIC, &now);
		uint64_t took = read_cycles() - before;
		if (took < least) {
			least = took;
			best = (struct tick){ before + took / 2,
				              (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec };
		}
	}
	return best;
}

/* An emulated guest counts the host's cycles, and is too unsteady to find their rate itself. */
static unsigned measure_cycles_khz(void)
{
	struct tick first = read_both_clocks();

	nanosleep(&(struct timespec){ .tv_nsec = 10000000 }, NULL);
	struct tick last = read_both_clocks();
	return (unsigned)((last.cycles - first.cycles) * 1000000 / (last.ns - first.ns));
}

char *guest_kernel_arguments(const struct vm *vm)
{
	if (vm->runner == RUNNER_FIRECRACKER)
		return xstrdup(COMMON " reboot=k hutch_link=vsock");
	if (vm->runner == RUNNER_QEMU_KVM)
		return xstrdup(COMMON " reboot=t hutch_link=serial");
	/* An emulated CPU does not speculate, so it has nothing to mitigate. */
	return xformat(COMMON " reboot=t hutch_link=serial mitigations=off tsc=reliable "
	                      "tsc_early_khz=%u",
	               measure_cycles_khz());
}

int guest_kernel_make_initrd(struct error *err)
{
	AUTO_FREE char *init = vm_own_program("hutch-init");

	return initrd_assemble(DRIVER_KERNEL, init, err);
}
