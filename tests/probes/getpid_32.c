/* Prints the result of getpid() through the 32-bit entry of an x86-64 kernel. */
#include <stdio.h>

#define I386_GETPID 20

int main(void)
{
	int result = I386_GETPID;

#ifdef __x86_64__
	__asm__ volatile("int $0x80" : "+a"(result) : : "r8", "r9", "r10", "r11", "memory");
#endif
	printf("%d\n", result);
	return 0;
}
