from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0020_job_templates"),
    ]

    operations = [
        migrations.AddField(
            model_name="jobrecord",
            name="array_uid",
            field=models.CharField(db_default="", default="", max_length=64),
        ),
        migrations.AddField(
            model_name="jobrecord",
            name="array_index",
            field=models.IntegerField(null=True),
        ),
        migrations.AddIndex(
            model_name="jobrecord",
            index=models.Index(fields=["array_uid", "array_index", "version", "uid"], name="copies_by_index"),
        ),
    ]
