/* A panic aborts and takes no backtrace, so nothing reads these tables. */
SECTIONS { /DISCARD/ : { *(.eh_frame) *(.gcc_except_table*) } } INSERT AFTER .text;
