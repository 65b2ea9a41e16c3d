/* What the folder of a prepared guest kernel holds. */
#pragma once

#define GUEST_KERNEL_FORMAT 1
#define GUEST_KERNEL_IMAGE "vmlinux"   /* an ELF file, entered by PVH */
#define GUEST_KERNEL_MODULES "modules" /* to be loaded in the order of their names */
/* The lines "format N", "release TEXT" and "digest SHA256". Any change to the rest changes it. */
#define GUEST_KERNEL_ABOUT "about"
