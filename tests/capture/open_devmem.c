/* Makes a guest's kernel answer as one built without STRICT_DEVMEM does. */
#include <linux/kprobes.h>
#include <linux/module.h>

static int allow(struct kretprobe_instance *instance, struct pt_regs *registers) {
    regs_set_return_value(registers, 1);
    return 0;
}

static struct kretprobe probe = {.kp.symbol_name = "devmem_is_allowed", .handler = allow};

int init_module(void) { return register_kretprobe(&probe); }

MODULE_LICENSE("GPL");
