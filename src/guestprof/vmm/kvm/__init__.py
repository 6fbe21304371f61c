"""x86-64 guests under Linux's KVM, whichever virtual machine monitor (VMM) runs them."""
