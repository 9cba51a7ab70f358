// Spends 50 : 30 : 20 of its time under three callers, in calls of under a millisecond. Usage: Split SECONDS SCALE
import java.lang.management.ManagementFactory;

public class Split {
    static long sink = 1;
    static int scale;

    static void spin(int count) {
        for (int index = 0; index < count; index++) sink = sink * 31 + (sink >> 7 ^ index);
    }

    static void half() {
        spin(scale * 5);
    }

    static void third() {
        spin(scale * 3);
    }

    static void fifth() {
        spin(scale * 2);
    }

    static void split() {
        half();
        third();
        fifth();
    }

    public static void main(String[] arguments) {
        var clock = ManagementFactory.getThreadMXBean();
        int usual = Integer.parseInt(arguments[1]);
        System.out.println("ready");
        double end = clock.getCurrentThreadCpuTime() + 1e9 * Double.parseDouble(arguments[0]);
        while (clock.getCurrentThreadCpuTime() < end)
            for (int round = 0; round < 10; round++) {
                // Samples fall into step with rounds of one length.
                scale = (int) (usual * (0.5 + Math.random()));
                split();
            }
    }
}
